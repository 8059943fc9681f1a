# @package _global_
defaults:
  - _self_
  - override /queries: auto  # most pairs tie, and chance finds few of those that do not

steps: 102_400
fragment_length: 25
warmup_steps: 4_000
window: 100_000
schedule:
  initial: 0.3
