# @package _global_
defaults:
  - gym
  - _self_
  - override /queries: auto  # most pairs tie, and chance finds few of those that do not

env:
  id: seals/CartPole-v0
  short_steps: 100  # the pole of random play is down after 25 steps of 500, and from then on all pairs tie
  instructions: >-
    Prefer the clip in which the pole is upright for longer, with the cart on the track. A red picture means that the
    cart has left it.

steps: 102_400
fragment_length: 25
warmup_steps: 4_000
window: 100_000
schedule:
  initial: 0.3

tuned:
  agent=ppo:
    agent.n_steps: 500
    agent.batch_size: 250
    agent.gamma: 0.99
    agent.gae_lambda: 0.9
    agent.clip_range: 0.4
    agent.learning_rate: 2.0e-3
    agent.ent_coef: 0.005
  reward=mlp:
    # Most steps come after the fall, where any dependence on the action is noise that the agent follows.
    reward.network.inputs: [next_obs]
