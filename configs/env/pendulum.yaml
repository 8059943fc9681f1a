# @package _global_
defaults:
  - gym
  - _self_
  - override /queries: auto

env:
  id: Pendulum-v1
  instructions: Prefer the clip in which the pendulum is nearer to standing upright and still.

steps: 102_400
fragment_length: 25
window: 100_000  # if play collapses, pairs with the earlier play still show that it has

tuned:
  agent=ppo:
    agent.gamma: 0.95
    agent.learning_rate: 2.0e-3
    agent.policy_kwargs.activation_fn: torch.nn.ReLU
  agent=sac:
    steps: 20_000
    labels: 100
    warmup_steps: 3_200
    round_steps: 800
    agent.batch_size: 128
    agent.learning_rate: 3.0e-3
    agent.gradient_steps: 16
    agent.policy_kwargs.net_arch: [64, 64]
