# @package _global_
# Tuned on sentiment. A step is a token of a conversation, the prompt's included.
defaults:
  - _self_
  - override /agent: rloo
  - override /reward: tokens
  - override /learner: classic

steps: 36_000
labels: 1_000
warmup_steps: 12_000
window: 6_000
schedule:
  initial: 0.4
eval:
  episodes: 300
  deterministic: false
checkpoint:
  keep: 1
