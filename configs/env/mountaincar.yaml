defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: mountaincar

id: seals/MountainCar-v0
