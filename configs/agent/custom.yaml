# Any stable-baselines3 algorithm, or an agent of your own. Further keys (+agent.NAME=VALUE) go to its constructor.
# The keys below are for stable-baselines3 alone.
_target_: null
init: null  # the agent to start from: a run's directory, or a zip of stable-baselines3, which is a pickle and must be trusted
init_statistics: null  # the file of that zip's VecNormalize; null looks beside the zip, and false says that there is none
anchor: 0.1  # with init, what an action far from the first agent's costs, in deviations of the learned reward
anneal: false  # lower learning_rate linearly to zero over the run
overlap: false  # play the next rollout during the update, one update behind
standardise: true  # the policy also sees each number in deviations from its mean, and starts in the middle of its actions
memory: 1  # observations stacked for the policy alone; the reward model sees them one by one
encoder:  # for the images among the observations
  convs: auto  # filters, kernel and stride of each layer, as in [[16, 4, 2], [32, 4, 2], [32, 3, 2]]
  units: 128
  gain: 1.0  # the value of a white pixel
  motion: 0.0  # for stacked frames, the share of each pixel's mean that is taken off it, so that what changes stands out
  blur: 0.0  # the deviation, in pixels, of a blur of the first filters, so that what is learned in one place carries to the next
  shift: auto  # updates move each image at random by up to this share of its side, so that the agent cannot learn it by heart
  smallest: 12  # an image with fewer pixels than this on its longer side, such as a grid of symbols, is read as numbers
  norm: false  # layer normalisation of the units
policy_kwargs: {}  # classes as import paths, as in activation_fn: torch.nn.ReLU
