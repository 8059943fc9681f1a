# Any torch module. Further keys (+reward.network.NAME=VALUE) go to its constructor.
_target_: prefrl.rewards.trainer.Trainer
network:
  _target_: null
loss:  # called as loss(first, second, p_first) on the predicted returns and the labels; it returns a loss per pair
  _target_: prefrl.feedback.losses.RaoKupper
features: null  # the import path of a function from a batch of observations to further inputs, as (steps, numbers)
members: 1  # of the ensemble; the agent learns from their mean
learning_rate: 2.0e-3
weight_decay: 0.01
batch_pairs: 32
micro_batch_steps: 4_096  # the most that one forward pass holds; the gradient is the same
updates_per_label: 2.0  # a network beside basis functions takes half of these until it has earned a quarter of the reward
teacher_error: null  # the share of answers that is taken to be random, and so half wrong; null estimates it
basis: false  # put Bayesian basis functions beside the network; for reward=mlp, without images
standardise: true  # show our networks each number in deviations from its mean too
priority: 0.0  # from 0, which draws batches evenly, towards 1, which draws only the pairs that still surprise the network
output_penalty: 0.0  # times the mean absolute reward; it suits sparse rewards
discount: 1.0  # per step, within a fragment
scale: 0.2  # the root mean square that rewards are scaled to; null leaves them raw
task_weight: 0.0  # the agent also gets so many times the task's own reward, with each of the two at a deviation of 1
