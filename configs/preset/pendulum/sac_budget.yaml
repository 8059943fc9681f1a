steps: 20_000
labels: 100
warmup_steps: 3_200
round_steps: 800
