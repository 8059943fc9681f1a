# Untuned: it has HalfCheetah's preset.
defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: mujoco

id: seals/Swimmer-v1
instructions: Prefer the clip in which the robot swims further to the right.
