clip: 1.0
