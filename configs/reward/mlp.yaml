defaults: [custom, _self_]

network:
  _target_: prefrl.rewards.networks.Mlp
  inputs: [obs, action, next_obs]
  hidden: [64, 64]
  bound: null  # squashes outputs into [-bound, bound]
  encoder:  # for the images among the observations
    convs: auto  # filters, kernel and stride of each layer, as in [[16, 4, 2], [16, 4, 2], [16, 3, 2]]
    units: 32
    gain: 1.0  # the value of a white pixel
    motion: 0.0  # this and the next two are explained in agent/custom.yaml
    blur: 0.0
    smallest: 12
members: 3
basis: true
