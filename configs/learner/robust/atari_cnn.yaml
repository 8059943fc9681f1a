priority: 0.95  # won points are rare at first
updates_per_label: 0.8
output_penalty: 1.0
