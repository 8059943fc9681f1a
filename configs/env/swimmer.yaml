defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: swimmer

id: seals/Swimmer-v1
instructions: Prefer the clip in which the robot swims further to the right.
