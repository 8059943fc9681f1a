# @package _global_
# Tuned on HalfCheetah.
defaults:
  - _self_
  - override /queries: auto

steps: 614_400
labels: 1_400
fragment_length: 30
warmup_steps: 16_384
round_steps: 8_192
window: 65_536
schedule:
  initial: 0.2
  until: 0.7
  shape: steep_hyperbolic  # the gait is settled early, so the reward must be right by then
eval:
  episodes: 20
