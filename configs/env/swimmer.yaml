# @package _global_
defaults:
  - gym
  - _self_
  - override /preset: mujoco

env:
  id: seals/Swimmer-v1
  instructions: Prefer the clip in which the robot swims further to the right.

steps: 307_200

tuned:
  agent=ppo:
    agent.n_steps: 256
    agent.gamma: 0.9995  # a good stroke pays only after hundreds of steps
    agent.gae_lambda: 0.98
    agent.learning_rate: 5.0e-4
    agent.use_sde: true  # noise that is drawn anew at each step never finds a slow stroke
    agent.sde_sample_freq: 32
    agent.policy_kwargs.log_std_init: -1.5
  reward=mlp:
    reward.scale: 0.05  # larger rewards, summed over so long a horizon, swamp the value head
  reward=true:
    reward.gain: 0.2
