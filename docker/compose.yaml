# mkdir -p runs && docker compose -f docker/compose.yaml run --rm --user "$(id -u):$(id -g)" cpu
x-job: &job
  command: [train, env=pong, run_dir=pong]
  volumes: ["../runs:/out"]
  read_only: true
  tmpfs: [/tmp]
  stop_grace_period: 2m  # to finish the round, and checkpoint

services:
  cpu:
    <<: *job
    image: prefrl:cpu
    build: {context: .., dockerfile: docker/Dockerfile}
  cuda:
    <<: *job
    image: prefrl:cuda
    build: {context: .., dockerfile: docker/Dockerfile, args: {FLAVOUR: cuda}}
    command: [train, env=pong, device=cuda, run_dir=pong]
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
