# @package _global_
defaults:
  - _self_
  - override /queries: auto

steps: 204_800
warmup_steps: 51_200
window: 100_000
