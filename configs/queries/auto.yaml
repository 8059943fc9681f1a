# As disagreement where the reward model has several members, and otherwise as uniform.
defaults: [entropy, _self_]

_target_: prefrl.queries.selectors.Auto
