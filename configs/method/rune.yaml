# @package _global_
# Liang et al. (2022).
defaults: [pebble, _self_]

method:
  bonus: 0.05
