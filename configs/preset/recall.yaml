# @package _global_
defaults:
  - _self_
  - override /reward: transformer

steps: 40_960
labels: 1_000
fragment_length: [20, 100]
schedule:
  initial: 0.6
