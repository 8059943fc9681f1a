steps: 120_000
warmup_steps: 30_000
