# @package _global_
# For games with lives. Tuned on Breakout and Q*bert.
defaults:
  - atari
  - _self_

schedule:
  until: 0.7  # these games keep showing new screens
eval:
  episodes: 50
  deterministic: false  # the likeliest action can leave a game waiting for ever
