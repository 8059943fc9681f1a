# For text: a linear head on a pretrained language model, or a reward model of transformers.
defaults: [custom, _self_]

network:
  _target_: prefrl.text.network.TokenReward
  model: null  # null is env.model, or for `fit` the model of that run, or distilgpt2
  kwargs: {}  # for from_pretrained; env.model brings env.kwargs
  frozen: true  # false trains the language model too: lower learning_rate and updates_per_label
  readout: last  # the last token's state, as in transformers; or mean, over the replies, which cannot be exported
  keep_head: true  # a model with a trained head starts from that head, whatever the readout
  lora:
    rank: null  # a number trains a LoRA adapter beside the head; the readout is then the last token
    alpha: null  # null is twice the rank
    targets: null  # names of layers, such as [q_proj, v_proj]; null is every linear layer of the blocks
    learning_rate: 5.0e-4
  gradient_checkpointing: false  # compute each block again in the backward pass, to save memory
learning_rate: 1.0e-2
weight_decay: 0.3
updates_per_label: 1.0
scale: null  # rewards stay in units of log-odds, against which the KL is weighed
