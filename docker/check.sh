#!/usr/bin/env bash
# Runs the CPU image's steps and entry point without Docker: docker/check.sh DIRECTORY [train's arguments]
# Needs root, debootstrap and bubblewrap. Further arguments for bwrap while installing go in BWRAP_ARGS.
set -euo pipefail
source=$(cd "$(dirname "$0")/.." && pwd)
root=$1/root out=$1/out
shift
[ -d "$root" ] || debootstrap --variant=minbase bookworm "$root"
install -d -m 777 "$out"
read -ra extra <<< "${BWRAP_ARGS:-}"
for step in system "dependencies cpu" package; do
  # shellcheck disable=SC2086  # A step is several words.
  bwrap --bind "$root" / --dev /dev --proc /proc --ro-bind /etc/resolv.conf /etc/resolv.conf --ro-bind "$source" /src \
    --setenv PATH /usr/sbin:/usr/bin:/sbin:/bin "${extra[@]}" /src/docker/setup.sh $step
done

mapfile -t variables < <(sed -n 's/^ENV //p' "$source/docker/Dockerfile")
# Everything but /out is read-only, /dev/shm and /tmp too; there is no network, and the UID has no name.
bwrap --ro-bind "$root" / --dev /dev --remount-ro /dev --proc /proc --bind "$out" /out --chdir /out --unshare-net \
  setpriv --reuid 54321 --regid 54321 --clear-groups env -i "${variables[@]}" prefrl train env=pong "$@"
