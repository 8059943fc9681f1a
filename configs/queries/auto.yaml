# As disagreement where the reward model has several members, and otherwise as uniform.
_target_: prefrl.queries.selectors.Auto
oversample: 10  # candidate pairs per query
