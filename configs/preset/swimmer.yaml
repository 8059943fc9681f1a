# @package _global_
defaults:
  - mujoco
  - _self_

steps: 307_200
labels: 700
