# A reward that may depend on earlier steps, as far back as the longest fragment.
defaults: [custom, _self_]

network:
  _target_: prefrl.rewards.transformer.Transformer
  inputs: [obs, action, next_obs]
  width: 32
  layers: 2
  heads: 4
  importance: false  # compare fragments by a sum with learned weights, not the plain sum
  bound: null  # squashes outputs into [-bound, bound]
  encoder:  # for the images among the observations
    convs: [[16, 6, 4], [16, 4, 2]]  # filters, kernel, stride
    units: 32
    gain: 1.0  # the value of a white pixel
    motion: 0.0  # this and the next two are explained in agent/custom.yaml
    blur: 0.0
    smallest: 12
batch_pairs: 16
