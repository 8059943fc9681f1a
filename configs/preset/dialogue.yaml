# @package _global_
defaults: [text, _self_]

steps: 30_000
labels: 400
warmup_steps: 6_000
schedule:
  initial: 0.3
eval:
  episodes: 100
