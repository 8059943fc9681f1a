defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: mujoco

id: seals/HalfCheetah-v1
instructions: Prefer the clip in which the robot runs further to the right.
