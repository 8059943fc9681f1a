# @package _global_
defaults: [atari, _self_]

env:
  game: breakout
  life_penalty: 1.0  # about one reward
  instructions: >-
    The agent is the paddle at the bottom. Prefer the clip in which it breaks more bricks, and does not lose the ball.
