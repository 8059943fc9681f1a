# A ball on a table, with no reward: teach it in a browser.
defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: demo

id: prefrl/Ball-v0
has_reward: false
instructions: Which ball is nearer the blue spot?
