centre: 1.5
gain: 0.15
