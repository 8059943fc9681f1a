# Untuned: it has HalfCheetah's preset.
defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: mujoco

id: seals/Humanoid-v1
instructions: Prefer the clip in which the robot stays upright and walks further to the right.
