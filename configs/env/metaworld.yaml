# @package _global_
# Needs the `metaworld` extra.
defaults: [gym, _self_]

env:
  _target_: prefrl.envs.suites.MetaWorldTask
  task: null  # as in button-press
  success: success
  instructions: Prefer the clip in which the arm is nearer to completing its task.
