# @package _global_
# Lee et al. (2021), B-Pref.
defaults:
  - plain@method
  - _self_
  - override /agent: ppo
  - override /queries: disagreement

method:
  pretrain: true
reward:
  members: 3
