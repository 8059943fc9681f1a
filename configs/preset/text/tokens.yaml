network:
  readout: mean  # on a frozen model it learns from fewer labels
