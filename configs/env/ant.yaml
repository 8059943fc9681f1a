defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: ant

id: seals/Ant-v1
num_envs: 32
instructions: Prefer the clip in which the robot stays on its feet and walks further to the right.
