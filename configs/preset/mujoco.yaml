# @package _global_
# Tuned on HalfCheetah.
defaults:
  - _self_
  - override /queries: auto

steps: 614_400
labels: 1_400
fragment_length: 30
warmup_steps: 16_384
round_steps: 4_096
window: 32_768
schedule:
  initial: 0.1
  until: 0.85
eval:
  episodes: 20
