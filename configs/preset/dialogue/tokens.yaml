network:
  readout: mean
