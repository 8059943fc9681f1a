# @package _global_
defaults:
  - gym
  - _self_
  - override /preset: mujoco

env:
  id: seals/Ant-v1
  num_envs: 32
  instructions: Prefer the clip in which the robot stays on its feet and walks further to the right.

steps: 614_400

tuned:
  agent=ppo:
    agent.gamma: 0.98
    agent.learning_rate: 5.0e-4
    agent.policy_kwargs.log_std_init: -1.2
  reward=true:
    reward.centre: 1.5
