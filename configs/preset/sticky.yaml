# @package _global_
# For sticky actions, where no memorised stroke is safe. Tuned on Pong.
defaults:
  - atari
  - _self_
  - override /agent: qlambda

eval:
  episodes: 20
