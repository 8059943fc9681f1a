# Untuned: it has Pong's preset.
defaults: [atari, _self_]

game: qbert
instructions: >-
  The agent is the orange creature. Prefer the clip in which it changes the colour of more cubes, and neither falls
  nor is caught.
