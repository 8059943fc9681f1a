"""A recipe takes typed settings, builds the parts and runs them: `online` trains an agent, `fit` a reward model."""
