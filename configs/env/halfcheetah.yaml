# @package _global_
defaults:
  - gym
  - _self_
  - override /preset: mujoco

env:
  id: seals/HalfCheetah-v1
  num_envs: 32
  short_steps: 200
  instructions: Prefer the clip in which the robot runs further to the right.

steps: 614_400
labels: 1_400

tuned:
  agent=ppo:
    agent.gamma: 0.95
    agent.gae_lambda: 0.9
