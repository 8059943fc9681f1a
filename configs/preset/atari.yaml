# @package _global_
# Tuned on Pong, for a CPU.
defaults:
  - _self_
  - override /reward: cnn

steps: 1_024_000
labels: 3_000
fragment_length: 25
window: 4_096
schedule:
  initial: 0.15
  until: 0.55
eval:
  episodes: 10
