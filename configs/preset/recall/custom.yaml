updates_per_label: 0.5
