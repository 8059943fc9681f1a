# Untuned: it has Pong's preset.
defaults: [atari, _self_]

game: beam_rider
instructions: The agent is the ship at the bottom. Prefer the clip in which it shoots more enemies, and is not hit.
