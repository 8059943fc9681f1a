updates_per_label: 1.0
