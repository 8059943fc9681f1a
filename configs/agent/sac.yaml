defaults: [custom, _self_]

_target_: prefrl.agents.sb3.sac.FastSAC  # stable_baselines3.SAC with other critics, and noise that lasts
categorical: true  # the critics predict a distribution of returns; false is the stock critics and update
train_freq: 4  # steps of each environment between updates
gradient_steps: auto  # updates each time; -1 is one per step played
buffer_size: auto
relabel_after: 0.1  # the share of the replay buffer that must be new before a new reward model scores all of it again
persistence: 32  # the noise on the actions lasts from one step, in the first environment, to about so many in the last
learning_starts: auto
batch_size: 128
learning_rate: auto
anneal: true
gamma: auto
max_gamma: auto  # gamma rises as far as this if the agent earns early in an episode at the cost of the rest; null keeps it
n_steps: auto  # the steps that a return looks ahead
tau: 0.02
ent_coef: auto  # a number, or auto_NUMBER to learn it from there; typed by you, auto is stable-baselines3's own
policy_kwargs:
  net_arch: auto
  activation_fn: prefrl.agents.sb3.portable.NormedReLU  # the categorical critics always have this one
  optimizer_kwargs: {fused: true}
