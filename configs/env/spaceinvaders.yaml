# Untuned: it has Pong's preset.
defaults: [atari, _self_]

game: space_invaders
instructions: >-
  The agent is the green cannon at the bottom. Prefer the clip in which it shoots more invaders, and is not hit.
