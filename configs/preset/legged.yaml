# @package _global_
# Tuned on Walker.
defaults:
  - mujoco
  - _self_

steps: 819_200
labels: 700
