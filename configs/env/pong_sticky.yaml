# @package _global_
# Pong under the protocol of Machado et al. (2018): in each frame, the last action stays with a chance of a quarter.
defaults:
  - pong
  - _self_
  - override /agent: qlambda

env:
  kwargs:
    repeat_action_probability: 0.25

eval:
  episodes: 20
  deterministic: true

tuned:
  agent=qlambda:
    agent.gamma: 0.98
    agent.encoder:
      convs: [[32, 6, 4], [64, 4, 2]]
    agent.policy_kwargs.net_arch: [256]
