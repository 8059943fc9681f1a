# @package _global_
defaults: [gym, _self_]

env:
  id: Pendulum-v1
  instructions: Prefer the clip in which the pendulum is nearer to standing upright and still.

steps: 60_000
