# In turn, the pairs on whose winner the members disagree, and those on whose gap they do. With one member it is uniform.
_target_: prefrl.queries.selectors.Auto
oversample: 10  # candidate pairs per query
