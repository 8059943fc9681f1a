# @package _global_
# For DeepMind Control, where each action is repeated. Tuned on walker-walk.
defaults:
  - suite
  - _self_

steps: 200_000
fragment_length: 25
