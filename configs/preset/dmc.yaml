# @package _global_
# For DeepMind Control, where each action is repeated. Tuned on walker-walk.
defaults:
  - suite
  - _self_

steps: 248_000
fragment_length: 16  # longer ones average over a whole somersault, and so hide what is wrong with it
schedule:
  until: 0.75
  shape: hyperbolic
