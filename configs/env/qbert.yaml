# @package _global_
defaults: [atari, _self_]

env:
  game: qbert
  life_penalty: 25.0  # about one reward
  instructions: >-
    The agent is the orange creature. Prefer the clip in which it changes the colour of more cubes, and neither falls
    nor is caught.
