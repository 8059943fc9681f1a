# @package _global_
defaults:
  - mujoco
  - _self_

labels: 700
round_steps: 8_192
window: 65_536
