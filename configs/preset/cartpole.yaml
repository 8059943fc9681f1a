# @package _global_
steps: 102_400
fragment_length: 25
schedule:
  initial: 0.8  # most pairs tie, so it takes many to show the first few that do not
