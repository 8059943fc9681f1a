# @package _global_
# Needs the `dmc` extra.
defaults: [gym, _self_]

env:
  _target_: prefrl.envs.suites.DmcTask
  task: null  # as in walker-walk
  action_repeat: 2  # with 1, the walker often settles on a crouched gait
  instructions: Prefer the clip in which the robot does its task better.

tuned:
  agent=sac:
    agent.gamma: 0.98  # these tasks pay at every step, and a longer horizon only slows the walker's learning
  reward=mlp:
    reward.network.inputs: [next_obs]  # they mostly reward states, and each idle input costs labels
