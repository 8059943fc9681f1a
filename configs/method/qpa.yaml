# @package _global_
# Hu et al. (2024), query-policy alignment.
defaults:
  - pebble
  - _self_
  - override /queries: uniform

method:
  crop: 0.7
  crops: 20
  recent_episodes: 10
  recent_share: 0.5
reward:
  members: 1
