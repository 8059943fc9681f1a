# @package _global_
# For Meta-World, and the base of dmc. Tuned on walker-walk.
defaults:
  - _self_
  - override /agent: sac
  - override /queries: auto

steps: 240_000
warmup_steps: 8_000
round_steps: 4_000
window: 16_000
schedule:
  initial: 0.1
  until: 0.9  # once the labels end, the agent soon finds play that the model has not seen
eval:
  episodes: 16
