#!/bin/sh
# The image's install steps, kept in a script so that the Apptainer recipe can share them.
set -eu
pip="/opt/prefrl/bin/pip --no-cache-dir"
case "$1" in
  system)
    apt-get update
    apt-get install -y --no-install-recommends ca-certificates libegl1 libgl1 libosmesa6 python3 python3-venv
    rm -rf /var/lib/apt/lists/*
    install -d -m 1777 /out
    ;;
  dependencies)
    case "$2" in
      cpu) index="${TORCH_SOURCE:---index-url=https://download.pytorch.org/whl/cpu}" ;;
      cuda) index="${TORCH_SOURCE:-}" ;;
      cuda12) index="${TORCH_SOURCE:---index-url=https://download.pytorch.org/whl/cu126}" ;;
      *) echo "FLAVOUR must be cpu, cuda or cuda12, not '$2'." >&2; exit 2 ;;
    esac
    python3 -m venv /opt/prefrl
    $pip install --no-deps -r /src/docker/requirements.txt
    # What torch shares with the others is in place, so this adds only torch and its CUDA libraries.
    $pip install ${index:+"$index"} torch==2.13.0
    ;;
  package)
    $pip install --no-deps /src
    $pip check
    ;;
esac
