# @package _global_
# For DeepMind Control and Meta-World. Untuned.
defaults:
  - _self_
  - override /agent: sac

steps: 200_000
round_steps: 4_000
window: 20_000
eval:
  episodes: 10
