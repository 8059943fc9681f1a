scale: 0.05  # larger rewards, summed over so long a horizon, swamp the value head
