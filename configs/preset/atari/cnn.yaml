network:
  encoder:
    convs: [[16, 6, 4], [16, 4, 2]]
    gain: 8.0
updates_per_label: 0.9
output_penalty: 0.2
scale: 0.12
