# @package _global_
# The sizes and budgets of Christiano et al. (2017), for a GPU. Untuned. The agent is PPO, not A2C,
# and the reward network has plain ReLUs with no batch normalisation or dropout.
defaults:
  - _self_
  - override /reward: cnn
  - override /learner: classic

steps: 50_000_000
labels: 5_500
fragment_length: 25
round_steps: 16_384
window: 16_384
schedule:
  initial: 0.0909  # 500 labels
  until: 1.0
dataset:
  max_pairs: 3_000
eval:
  episodes: 10
  deterministic: false
