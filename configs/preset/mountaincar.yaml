# @package _global_
# Untuned. Random play never reaches the flag, so every pair would tie: try method=prefppo.
steps: 204_800
warmup_steps: 51_200
