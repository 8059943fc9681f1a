defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: recall

id: prefrl/Recall-v0
