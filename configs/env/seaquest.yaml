# Untuned: it has Pong's preset.
defaults: [atari, _self_]

game: seaquest
instructions: >-
  The agent is the yellow submarine. Prefer the clip in which it shoots more enemies or picks up divers, and is not
  hit.
