# Behaviour cloning, for `prefrl offline`. It reads no reward, so no labels are asked.
_target_: prefrl.agents.offline.cloning.Cloning
hidden: [256, 256]
encoder:  # for the images among the observations
  convs: [[16, 4, 2], [32, 4, 2], [32, 3, 2]]  # filters, kernel, stride
  units: 128
  gain: 1.0  # the value of a white pixel
  motion: 0.0  # this and the next two are explained in agent/custom.yaml
  blur: 0.0
  smallest: 12
batch_size: 256
learning_rate: 1.0e-3  # the policy's falls linearly to zero over the run
memory_bytes: 256_000_000  # of episodes at a time; of a larger file, another random part is read every 2,000 updates
