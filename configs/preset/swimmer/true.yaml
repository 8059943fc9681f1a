gain: 0.2
