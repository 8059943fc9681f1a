# @package _global_
defaults: [gym, _self_]

env:
  id: seals/Swimmer-v1
  instructions: Prefer the clip in which the robot swims further to the right.

labels: 700
