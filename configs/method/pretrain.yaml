# @package _global_
# The agent seeks new states during the warm-up, for tasks on which random play earns nothing.
defaults:
  - plain@method
  - _self_

method:
  pretrain: true
