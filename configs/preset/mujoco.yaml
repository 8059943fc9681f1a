# @package _global_
# For robots that run or swim, at a fixed horizon.
defaults:
  - _self_
  - override /queries: auto

steps: 819_200
labels: 700
fragment_length: 30
warmup_steps: 16_384
round_steps: 8_192
window: 65_536
schedule:
  initial: 0.2
  until: 0.7
  shape: steep_hyperbolic  # the gait is settled early, so the reward must be right by then
eval:
  episodes: 20

tuned:
  agent=ppo:
    agent.n_steps: 64
    agent.n_epochs: 8
    agent.gamma: 0.99
    agent.policy_kwargs.log_std_init: -0.7
  agent=sac:
    steps: 200_000
  reward=true:
    reward.gain: 0.15
