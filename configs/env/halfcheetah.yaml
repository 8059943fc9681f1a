# @package _global_
defaults: [gym, _self_]

env:
  id: seals/HalfCheetah-v1
  instructions: Prefer the clip in which the robot runs further to the right.

labels: 700
