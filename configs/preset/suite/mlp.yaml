network:
  inputs: [next_obs]  # these tasks mostly pay for states, and each idle input costs labels
