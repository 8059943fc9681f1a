# @package _global_
# Lee et al. (2021), B-Pref.
defaults:
  - plain@method
  - _self_
  - override /agent: ppo
  - override /queries: disagreement
  - override /learner: classic

method:
  pretrain: true
  reset_values: true
reward:
  members: 3
