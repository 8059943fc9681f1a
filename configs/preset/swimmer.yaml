# @package _global_
defaults:
  - mujoco
  - _self_

steps: 409_600
labels: 700
