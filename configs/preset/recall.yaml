# @package _global_
defaults:
  - _self_
  - override /reward: transformer
  - override /learner: classic

steps: 40_960
labels: 2_000
fragment_length: [20, 100]
schedule:
  initial: 0.8
  until: 0.4  # later, the agent makes too few mistakes to compare
