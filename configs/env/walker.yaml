# @package _global_
defaults: [gym, _self_]

env:
  id: seals/Walker2d-v1
  short_steps: 250
  instructions: Prefer the clip in which the robot stays upright and walks further to the right.

labels: 700
