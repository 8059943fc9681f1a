# @package _global_
# The defaults of train.yaml as they are.
