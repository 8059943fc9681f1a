# Pong under the protocol of Machado et al. (2018): in each frame, the last action stays with a chance of a quarter.
defaults:
  - pong
  - _self_
  - override /preset@_global_.preset: sticky

kwargs:
  repeat_action_probability: 0.25
