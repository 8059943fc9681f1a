_target_: prefrl.queries.selectors.Disagreement
oversample: 10  # candidate pairs per query
