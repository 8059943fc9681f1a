# @package _global_
# For games with lives. Tuned on Breakout and Q*bert.
defaults:
  - atari
  - _self_

schedule:
  initial: 0.08
  until: 0.9  # these games keep showing new screens
eval:
  episodes: 50
  deterministic: false  # the likeliest action can leave a game waiting for ever
