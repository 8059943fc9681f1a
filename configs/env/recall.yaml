# @package _global_
defaults:
  - gym
  - _self_
  - override /agent: ppo
  - override /reward: transformer
  - override /learner: classic

env:
  id: prefrl/Recall-v0
  instructions: Prefer the fragment in which the agent more often names the symbol of four steps earlier.

steps: 40_960
labels: 2_000
fragment_length: [20, 100]
schedule:
  initial: 0.8
  until: 0.4  # later, the agent makes too few mistakes to compare

tuned:
  agent=ppo:
    agent.memory: 5
    agent.gamma: 0.8
    agent.n_epochs: 4
    agent.learning_rate: 2.0e-3
  reward=transformer:
    reward.network.inputs: [obs, action]
    reward.network.layers: 1
    reward.updates_per_label: 0.5
  reward=custom:
    reward.updates_per_label: 0.5
