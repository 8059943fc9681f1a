# Untuned: it has Pong's preset.
defaults: [atari, _self_]

game: breakout
instructions: >-
  The agent is the paddle at the bottom. Prefer the clip in which it breaks more bricks, and does not lose the ball.
