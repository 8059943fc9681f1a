# @package _global_
defaults: [atari, _self_]

env:
  game: enduro
  instructions: The agent is the white car at the bottom. Prefer the clip in which it overtakes more cars.
