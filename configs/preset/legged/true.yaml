gain: 0.15
