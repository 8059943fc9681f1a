workers: 2  # share env.num_envs, on one CPU each
consumers: 1  # score the rollouts, and cut fragments from them
address: null  # of a cluster; null starts a Ray that keeps to this machine
timeout: 600  # seconds after which a silent worker counts as dead
