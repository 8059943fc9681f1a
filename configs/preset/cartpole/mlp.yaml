network:
  inputs: [next_obs]  # most steps come after the fall, where any dependence on the action is noise that the agent follows
