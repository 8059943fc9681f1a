# @package _global_
defaults: [atari, _self_]

env:
  game: beam_rider
  life_penalty: 44.0  # about one reward
  instructions: The agent is the ship at the bottom. Prefer the clip in which it shoots more enemies, and is not hit.
