# The commands with which release 8b51f98 made the runs in this folder. Each run in `stopped` was sent SIGTERM after
# its second round.
common: >-
  steps=192 labels=12 fragment_length=4 window=64 env.num_envs=2 env.horizon=16 eval.episodes=1 checkpoint.keep=1
  reward.network.hidden=[4] agent.policy_kwargs.net_arch=[4] agent.batch_size=16 progress=false device=cpu
stopped:
  cartpole: env=cartpole agent.n_steps=8 teacher=mistake
  christiano: env=pendulum method=christiano agent.n_steps=8 +agent.policy_kwargs.log_std_init=-1
  rune: env=pendulum method=rune agent.buffer_size=200 agent.learning_starts=8 agent.gradient_steps=1
  own_teacher: env=pendulum agent.n_steps=8 teacher._target_=tests.formats.test_commands.calmer
finished:
  pendulum: env=pendulum agent.n_steps=8
