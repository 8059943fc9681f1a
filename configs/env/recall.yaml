defaults:
  - gym
  - _self_
  - override /preset@_global_.preset: recall

id: prefrl/Recall-v0
instructions: Prefer the fragment in which the agent more often names the symbol of four steps earlier.
