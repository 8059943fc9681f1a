# @package _global_
defaults: [gym, _self_]

env:
  id: seals/Ant-v1
  instructions: Prefer the clip in which the robot stays on its feet and walks further to the right.

labels: 700
