# @package _global_
defaults:
  - mujoco
  - _self_

steps: 409_600
labels: 700
round_steps: 8_192
window: 65_536
