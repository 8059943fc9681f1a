defaults:
  - atari
  - _self_
  - override /preset@_global_.preset: arcade

game: enduro
instructions: The agent is the white car at the bottom. Prefer the clip in which it overtakes more cars.
