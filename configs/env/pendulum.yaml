defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: pendulum

id: Pendulum-v1
