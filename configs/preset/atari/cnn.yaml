network:
  encoder:
    convs: [[16, 6, 4], [16, 4, 2]]
    gain: 16.0
    motion: 0.9  # points come from events, and what stands still only costs labels
    blur: 0.6
updates_per_label: 0.9
output_penalty: 0.2
scale: 0.12
