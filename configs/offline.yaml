defaults:
  - train
  - _self_
  - override /env: null
  - override /agent: iql
  - override /queries: uniform

episodes: null  # a Minari dataset's id or folder, flat arrays in HDF5 or NPZ, imitation's NPZ or ours
data: null  # labels: a table that points into the episodes, a run directory or an exported file
rows: null  # how that table counts rows: all, or qlearning, as in fit.yaml
overflow: error  # for a pair of that table that runs over an episode's end; or skip, truncate, pad or keep. Each is counted
env: {}  # env=NAME is optional. It serves the evaluation, and draws clips for people or a model

steps: 50_000  # gradient updates of the agent
labels: 500  # queries to ask; with data= the default is 0
warmup_steps: 0  # of behaviour cloning, before the first queries
round_steps: 2_000  # between lines of metrics
schedule:
  initial: 1.0  # below this, the other labels are chosen with the help of the model, as the agent learns
  until: 0.5
dataset:
  max_pairs: 100_000

# The keys of `prefrl train` apply too, except those about playing.
