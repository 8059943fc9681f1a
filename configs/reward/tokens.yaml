# For text: a linear head on a pretrained causal language model.
defaults: [custom, _self_]

network:
  _target_: prefrl.text.network.TokenReward
  model: null  # with the policy's vocabulary; null is env.model, or for `fit` the model of that run, or distilgpt2
  frozen: true  # false trains the language model too: lower learning_rate and updates_per_label
learning_rate: 1.0e-2
weight_decay: 0.3
updates_per_label: 1.0
scale: null  # rewards stay in units of log-odds, against which the KL is weighed
