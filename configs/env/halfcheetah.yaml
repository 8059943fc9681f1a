defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: mujoco

id: seals/HalfCheetah-v1
num_envs: 32
short_steps: 200
instructions: Prefer the clip in which the robot runs further to the right.
