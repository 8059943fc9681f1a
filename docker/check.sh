#!/usr/bin/env bash
# Builds the CPU image without Docker or a registry, and trains in it: docker/check.sh DIRECTORY [buildah's options]
# Needs root, debootstrap and buildah. MIRROR names another Debian mirror.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
work=$(realpath "$1")
shift
export BUILDAH_ISOLATION=chroot
own() { buildah --storage-driver vfs --root "$work/storage" "$@"; }

if ! own inspect --type image localhost/base >/dev/null 2>&1; then
  [ -d "$work/root" ] || debootstrap --variant=minbase bookworm "$work/root" ${MIRROR:+"$MIRROR"}
  base=$(own from scratch)
  own add "$base" "$work/root" /
  own commit --rm "$base" localhost/base
fi
own bud --build-arg BASE=localhost/base -f "$source/docker/Dockerfile" -t prefrl:cpu "$@" "$source"
own images prefrl:cpu

# The UID has no name and cannot write to its home, and there is no network.
job=$(own from prefrl:cpu)
install -d -m 777 "$work/out"
inside() {
  unshare --net buildah --storage-driver vfs --root "$work/storage" run --user 54321:54321 --env HOME=/nonexistent \
    --volume "$work/out:/out" "$job" "$@"
}
inside prefrl doctor
inside prefrl train env=pong steps=4096 labels=20 eval.episodes=0 run_dir=pong
# shellcheck disable=SC2016  # The shell in the image expands these.
inside bash -c 'prefrl train env=cartpole run_dir=cartpole &
  until [ -d cartpole/checkpoints ]; do sleep 0.1; done; kill -TERM $!; wait $!; [ $? = 143 ]'
inside prefrl resume cartpole
own rm "$job"
