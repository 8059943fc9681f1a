# @package _global_
# A ball on a table, with no reward: teach it in a browser.
defaults:
  - gym
  - _self_
  - override /agent: ppo
  - override /teacher: human

env:
  id: prefrl/Ball-v0
  has_reward: false
  instructions: The nearer the ball is to the blue spot, the better.

steps: 20_480
labels: 30
fragment_length: 15
warmup_steps: 4_096
window: 4_096
schedule:
  initial: 0.6
  until: 0.6
eval:
  episodes: 0

tuned:
  agent=ppo:
    agent.gamma: 0.95
    agent.n_steps: 32  # Many updates, so that a correction can undo a habit within a stage.
    agent.batch_size: 64
  reward=mlp:
    reward.network.inputs: [next_obs]
    reward.updates_per_label: 10.0
    reward.weight_decay: 1.0
