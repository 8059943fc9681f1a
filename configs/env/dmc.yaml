# @package _global_
# Needs the `dmc` extra.
defaults:
  - gym
  - _self_
  - override /preset: suite

env:
  _target_: prefrl.envs.suites.DmcTask
  task: null  # as in walker-walk
  num_envs: 16
  action_repeat: 2  # with 1, the walker often settles on a crouched gait
  instructions: Prefer the clip in which the robot does its task better.

steps: 248_000
fragment_length: 16  # longer ones average over a whole somersault, and so hide what is wrong with it
schedule:
  until: 0.75
  shape: hyperbolic

tuned:
  agent=sac:
    agent.buffer_size: 100_000
    # As in SimBa (Lee et al. 2025): with normalised layers, the lesser of two only slows learning.
    agent.policy_kwargs.n_critics: 1
