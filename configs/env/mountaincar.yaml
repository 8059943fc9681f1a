defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: mountaincar
  - override /method@_global_.method: pretrain

id: seals/MountainCar-v0
instructions: Prefer the clip in which the car gets nearer to the flag, or gathers more speed on its way there.
