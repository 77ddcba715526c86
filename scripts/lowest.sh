#!/usr/bin/env bash
# Install the lowest versions that pyproject.toml allows into build/lowest, and use each of them once.
set -euo pipefail
cd "$(dirname "$0")/.."

rm -rf build/lowest
"python$(cat .python-version)" -m venv build/lowest
mapfile -t pins < <(build/lowest/bin/python - <<'PYTHON'
import re, tomllib
for wanted in tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]:
    print("==".join(re.match(r"([\w-]+)>=([\d.]+)", wanted).groups()))
PYTHON
)
build/lowest/bin/pip install --quiet --no-compile "${pins[@]}" .
cd build/lowest
bin/bellmesh train gym:FrozenLake-v1 --agent q-learning --steps 1e6 --env-servers 1 --out run
bin/bellmesh report run
bin/bellmesh train cart-pole --agent evolution --steps 1e5
bin/bellmesh fit ../../examples/pump_log.csv --state condition --action decision --cost spend --episode pump
