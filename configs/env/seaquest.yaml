# @package _global_
defaults: [atari, _self_]

env:
  game: seaquest
  life_penalty: 20.0  # about one reward
  instructions: >-
    The agent is the yellow submarine. Prefer the clip in which it shoots more enemies or picks up divers, and is not
    hit.
