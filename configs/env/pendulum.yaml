defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: pendulum

id: Pendulum-v1
instructions: Prefer the clip in which the pendulum is nearer to standing upright and still.
