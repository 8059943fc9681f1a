defaults: [custom, _self_]

_target_: prefrl.agents.sb3.q_lambda.QLambda  # a dueling DQN that learns from λ-returns
train_freq: 16  # steps of each environment between updates, and the length of the stretches that are replayed
gradient_steps: auto  # updates each time
buffer_size: auto
relabel_after: 0.1  # the share of the replay buffer that must be new before a new reward model scores all of it again
learning_starts: auto
batch_size: 128
learning_rate: auto
anneal: true
gamma: 0.99  # the best of several noisy values drifts upwards over a longer horizon
trace_decay: 0.6  # λ: at 0 a return looks one step ahead, and at 1 to the end of its stretch
action_gap: 0.0  # from 0 to under 1: sets the values of worse actions further below the best one, so that noise misleads less
target_update_interval: auto
persistence: 32  # a random action is held for one step, in the first environment, to about so many in the last
exploration_fraction: 0.2
exploration_initial_eps: auto
exploration_final_eps: 0.02
policy_kwargs:
  net_arch: [128, 128]
  optimizer_kwargs: {fused: true}
