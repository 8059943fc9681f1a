# @package _global_
steps: 204_800
warmup_steps: 51_200
window: 100_000
