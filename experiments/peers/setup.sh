#!/usr/bin/env bash
# Installs a peer into an environment of its own: setup.sh imitation|trl|sbx DIRECTORY
# Run it with prefrl's environment active, whose ale-py supplies the ROM.
set -euo pipefail
python -m venv "$2"
"$2/bin/pip" install torch==2.13.0
case "$1" in
  trl) "$2/bin/pip" install trl ;;
  sbx) "$2/bin/pip" install sbx-rl "gymnasium[mujoco]" ;;
  imitation)
    "$2/bin/pip" install imitation==1.0.1 ale-py==0.8.1 shimmy==0.2.1 opencv-python-headless
    roms='import ale_py; print(ale_py.__path__[0] + "/roms")'
    cp "$(python -c "$roms")/pong.bin" "$("$2/bin/python" -c "$roms")"
    ;;
  *) echo "Choose imitation, trl or sbx, not '$1'." >&2; exit 2 ;;
esac
