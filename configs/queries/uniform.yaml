_target_: prefrl.queries.selectors.Uniform
