gain: 0.05
