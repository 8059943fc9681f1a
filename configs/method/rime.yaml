# @package _global_
# Cheng et al. (2024).
defaults: [pebble, _self_]

method:
  filter: true
  warm_start: true
