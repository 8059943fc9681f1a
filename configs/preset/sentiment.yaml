# @package _global_
defaults: [text, _self_]
