# Needs the `dmc` extra. Untuned.
defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: suite

_target_: prefrl.envs.suites.DmcTask
task: null  # as in walker-walk
num_envs: 4
instructions: Prefer the clip in which the robot does its task better.
