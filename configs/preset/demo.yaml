# @package _global_
defaults:
  - _self_
  - override /teacher: human

steps: 20_480
labels: 30
fragment_length: 15
warmup_steps: 4_096
window: 4_096
schedule:
  initial: 0.6
  until: 0.6
eval:
  episodes: 0
