# In equal shares: pairs on whose winner the members disagree, pairs on whose gap they do, and the most promising new
# clips beside the best earlier ones. Those thin out after 100 answers. With one member it is uniform.
_target_: prefrl.queries.selectors.Auto
oversample: 10  # candidate pairs per query
