# @package _global_
# For Atari games with lives. Tuned on Breakout and Q*bert.
schedule:
  initial: 0.08
  until: 0.9  # these games keep showing new screens
eval:
  episodes: 50
  deterministic: false  # the likeliest action can leave a game waiting for ever

tuned:
  agent=ppo:
    agent.ent_coef: 0.015
