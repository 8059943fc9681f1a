# @package _global_
defaults:
  - gym
  - _self_
  - override /queries: auto

env:
  id: seals/MountainCar-v0
  instructions: Prefer the clip in which the car gets nearer to the flag, or gathers more speed on its way there.

default_method: pretrain
steps: 204_800
warmup_steps: 51_200
window: 100_000

tuned:
  agent=ppo:
    agent.n_steps: 64
    agent.batch_size: 128
    agent.n_epochs: 4
    agent.learning_rate: 2.0e-3
    agent.gamma: 0.99
    agent.policy_kwargs.activation_fn: torch.nn.ReLU
  agent=dqn:
    steps: 120_000
    warmup_steps: 30_000
    agent.learning_rate: 3.0e-3
    agent.exploration_fraction: 0.15
  reward=mlp:
    reward.network.inputs: [next_obs]
