# @package _global_
defaults: [atari, _self_]

env:
  game: space_invaders
  life_penalty: 20.0  # about one reward
  instructions: >-
    The agent is the green cannon at the bottom. Prefer the clip in which it shoots more invaders, and is not hit.
