defaults: [entropy, _self_]

_target_: prefrl.queries.selectors.Disagreement
