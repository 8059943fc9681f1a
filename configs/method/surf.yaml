# @package _global_
# Park et al. (2022).
defaults: [pebble, _self_]

method:
  crop: 0.75
  pseudo_labels: 4
