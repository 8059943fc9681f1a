defaults:
  - pong
  - _self_
  - override /preset@_global_.preset: pong_paper

size: 84
subtract_background: false
num_envs: 16
