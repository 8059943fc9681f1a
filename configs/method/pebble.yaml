# @package _global_
# Lee et al. (2021), PEBBLE.
defaults:
  - prefppo
  - _self_
  - override /agent: sac

method:
  reset_updates: 100
