# @package _global_
# The sizes and budgets of Christiano et al. (2017), for a GPU. Untuned. The agent is PPO, not A2C,
# and the reward network has plain ReLUs with no batch normalisation or dropout.
defaults:
  - pong
  - _self_
  - override /learner: classic
  - override /queries: uniform

env:
  size: 84
  subtract_background: false
  num_envs: 16

steps: 50_000_000
labels: 5_500
round_steps: 16_384
window: 16_384
schedule:
  initial: 0.0909  # 500 labels
  until: 1.0
  shape: constant
dataset:
  max_pairs: 3_000
eval:
  deterministic: false

tuned:
  agent=ppo:
    agent.overlap: false
    agent.n_steps: 128
    agent.gae_lambda: 0.95
    agent.anneal_entropy: false
    agent.batch_size: 512
    agent.learning_rate: 2.5e-4
    agent.gamma: 0.99
    agent.clip_range: 0.1
    agent.ent_coef: 0.01
    agent.policy_kwargs.net_arch: []
    agent.encoder: {convs: [[32, 8, 4], [64, 4, 2], [64, 3, 1]], units: 512}
  reward=cnn:
    reward.network.encoder: {convs: [[16, 7, 3], [16, 5, 2], [16, 3, 1], [16, 3, 1]], units: 64}
    reward.members: 3
    reward.learning_rate: 3.0e-4
    reward.updates_per_label: 10.0
    reward.teacher_error: 0.1
    reward.scale: 0.05
