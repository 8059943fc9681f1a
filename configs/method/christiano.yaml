# @package _global_
# Christiano et al. (2017), with PPO as the agent.
defaults:
  - plain@method
  - _self_
  - override /agent: ppo
  - override /queries: disagreement
  - override /learner: classic

window: 100_000
method:
  window_bytes: 100_000_000
  bootstrap: true
  tuned:  # These give way to a task's own.
    agent=ppo:
      agent.ent_coef: 0.01
    reward=mlp:
      reward.scale: 1.0
reward:
  members: 3
  teacher_error: 0.1
schedule:
  initial: 0.25
  until: 1.0
  shape: steep_hyperbolic
