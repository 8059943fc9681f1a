instructions: Which ball is nearer the blue spot?
