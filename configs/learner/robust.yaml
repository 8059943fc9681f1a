# @package _global_
# The default: for few labels, of which some are wrong. Its settings are those in reward/custom.yaml.
