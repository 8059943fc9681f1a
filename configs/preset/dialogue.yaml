# @package _global_
defaults: [text, _self_]

steps: 40_000
labels: 500
eval:
  episodes: 100
