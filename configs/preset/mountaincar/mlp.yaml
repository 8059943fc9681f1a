network:
  inputs: [next_obs]
