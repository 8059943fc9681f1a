# @package _global_
defaults: [gym, _self_]

env:
  id: seals/MountainCar-v0
  instructions: Prefer the clip in which the car gets nearer to the flag, or gathers more speed on its way there.
