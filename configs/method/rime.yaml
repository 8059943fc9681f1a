# @package _global_
# Cheng et al. (2024), without the warm start of the reward model.
defaults: [pebble, _self_]

method:
  filter: true
