# Untuned: it has Pong's preset.
defaults: [atari, _self_]

game: enduro
instructions: The agent is the white car at the bottom. Prefer the clip in which it overtakes more cars.
