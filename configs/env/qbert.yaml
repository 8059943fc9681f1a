# Untuned: it has Pong's preset.
defaults: [atari, _self_]

game: qbert
