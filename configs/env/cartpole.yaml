# @package _global_
defaults: [gym, _self_]

env:
  id: seals/CartPole-v0
  short_steps: 100  # the pole of random play is down after 25 steps of 500, and from then on all pairs tie
  instructions: >-
    Prefer the clip in which the pole is upright for longer, with the cart on the track. A red picture means that the
    cart has left it.
