#!/usr/bin/env bash
# Run a job on a private Ray on this machine.
# Usage: deploy/local.sh JOB.toml [OPTION ...]
set -euo pipefail
exec "${BELLMESH:-bellmesh}" launch "${1:?Usage: local.sh JOB.toml [OPTION ...]}" "${@:2}"
