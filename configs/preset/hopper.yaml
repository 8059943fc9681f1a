# @package _global_
defaults:
  - legged
  - _self_

steps: 1_228_800
