# @package _global_
defaults:
  - _self_
  - override /queries: auto

steps: 102_400
fragment_length: 25
window: 100_000  # if play collapses, pairs with the earlier play still show that it has
