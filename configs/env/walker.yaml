# @package _global_
defaults:
  - gym
  - _self_
  - override /preset: mujoco

env:
  id: seals/Walker2d-v1
  num_envs: 32
  short_steps: 250
  instructions: Prefer the clip in which the robot stays upright and walks further to the right.
