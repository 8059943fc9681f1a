defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: cartpole

id: seals/CartPole-v0
