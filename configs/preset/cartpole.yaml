# @package _global_
steps: 102_400
fragment_length: 25
