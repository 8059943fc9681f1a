# Needs the `dmc` extra.
defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: suite

_target_: prefrl.envs.suites.DmcTask
task: null  # as in walker-walk
num_envs: 16
instructions: Prefer the clip in which the robot does its task better.
