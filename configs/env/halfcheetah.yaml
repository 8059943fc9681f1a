defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: mujoco

id: seals/HalfCheetah-v1
