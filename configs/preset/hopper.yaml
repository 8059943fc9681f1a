# @package _global_
defaults: [legged]
