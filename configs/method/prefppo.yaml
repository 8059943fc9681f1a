# @package _global_
# Lee et al. (2021), B-Pref.
defaults:
  - plain@method
  - _self_
  - override /agent: ppo
  - override /queries: disagreement
  - override /learner: classic

window: 100_000
method:
  window_bytes: 100_000_000
  pretrain: true
  reset_values: true
reward:
  members: 3
