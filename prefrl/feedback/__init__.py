"""What teachers have said: the likelihoods of their answers, the bounded dataset, and the archive."""
