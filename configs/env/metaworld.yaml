# @package _global_
# Needs the `metaworld` extra.
defaults: [gym, _self_]

env:
  _target_: prefrl.envs.suites.MetaWorldTask
  task: null  # as in button-press
  action_repeat: 2  # with 1, the arm of sweep-into seldom finds the goal
  success: success
  instructions: Prefer the clip in which the arm is nearer to completing its task.

tuned:
  agent=sac:
    agent.gamma: 0.96  # these tasks pay at every step, and take about 25 of the agent's
