# @package _global_
defaults:
  - gym
  - _self_
  - override /agent: ppo  # SAC learns to walk much later

env:
  id: seals/Ant-v1
  instructions: Prefer the clip in which the robot stays on its feet and walks further to the right.

labels: 700
steps: 614_400

tuned:
  agent=ppo:
    agent.learning_rate: 5.0e-4
    agent.policy_kwargs.log_std_init: -1.2
