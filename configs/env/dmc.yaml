# @package _global_
# Needs the `dmc` extra.
defaults: [gym, _self_]

env:
  _target_: prefrl.envs.suites.DmcTask
  task: null  # as in walker-walk
  action_repeat: 2  # with 1, the walker often settles on a crouched gait
  instructions: Prefer the clip in which the robot does its task better.
