defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: hopper

id: seals/Hopper-v1
num_envs: 32
short_steps: 250
instructions: Prefer the clip in which the robot stays upright and hops further to the right.
