# @package _global_
defaults: [atari, _self_]

env:
  game: pong
  instructions: >-
    The agent is the green paddle on the right. Prefer the clip in which it wins a point or returns the ball, and not
    one in which it misses.

schedule:  # the game shows nothing new after its first points
  initial: 0.15
  until: 0.55
eval:
  episodes: 10

tuned:
  agent=ppo:
    agent.ent_coef: 0.03  # with less, some seeds settle on a risky stroke
