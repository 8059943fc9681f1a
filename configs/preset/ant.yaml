# @package _global_
defaults:
  - mujoco
  - _self_

labels: 700
