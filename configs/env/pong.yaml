# @package _global_
defaults: [atari, _self_]

env:
  game: pong
  instructions: >-
    The agent is the green paddle on the right. Prefer the clip in which it wins a point or returns the ball, and not
    one in which it misses.
