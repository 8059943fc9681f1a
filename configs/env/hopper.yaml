# @package _global_
defaults:
  - gym
  - _self_
  - override /preset: mujoco

env:
  id: seals/Hopper-v1
  num_envs: 32
  short_steps: 250
  instructions: Prefer the clip in which the robot stays upright and hops further to the right.

steps: 1_228_800

tuned:
  agent=ppo:
    agent.gamma: 0.995  # with less, diving forwards is worth more than standing
  reward=true:
    reward.centre: 1.5
