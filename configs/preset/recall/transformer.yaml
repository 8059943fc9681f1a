network:
  inputs: [obs, action]
  layers: 1
updates_per_label: 0.5
