# @package _global_
# For robots that can fall: Hopper, Walker, Ant and Humanoid.
defaults:
  - mujoco
  - _self_

steps: 819_200
labels: 700
round_steps: 8_192
window: 65_536
