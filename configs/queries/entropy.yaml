_target_: prefrl.queries.selectors.Entropy
oversample: 10  # candidate pairs per query
