#!/usr/bin/env bash
# Run a job on a list of hosts. This machine coordinates and keeps the results, so the hosts must be able to reach it.
# Usage: deploy/ssh.sh HOSTS JOB.toml [OPTION ...]
#
# HOSTS has a line for each host: [USER@]HOST, then optionally how many of its CPUs to use.
#   BELLMESH_REMOTE  the path of `bellmesh` on the hosts; by default the same as here
#   BELLMESH_SSH     the SSH command, with any options
#   BELLMESH_HOST    this machine's address; by default the one that the first host sees
set -euo pipefail

fail() { echo "Error: $1" >&2; exit "${2:-2}"; }
quoted() { printf "'%s'" "${1//\'/\'\\\'\'}"; }

[ $# -ge 2 ] || fail "Usage: ssh.sh HOSTS JOB.toml [OPTION ...]"
[ -r "$1" ] || fail "Cannot read $1."
bellmesh=$(command -v "${BELLMESH:-bellmesh}") || fail "bellmesh is not on the PATH. Set BELLMESH."
remote=$(quoted "${BELLMESH_REMOTE:-$(realpath -s "$bellmesh")}")
ssh="${BELLMESH_SSH:-ssh} -T -o BatchMode=yes -o ConnectTimeout=15 -o ServerAliveInterval=15"

nodes=()
first=
while read -r host cpus; do
  [ -n "$host" ] || continue
  [[ $host =~ ^[[:alnum:]_:][[:alnum:]_.@:%-]*$ && $cpus =~ ^([1-9][0-9]*)?$ ]] ||
    fail "In $1, '$host${cpus:+ $cpus}' is not a host with an optional number of CPUs."
  first=${first:-$host}
  nodes+=(--node "$ssh $host $(quoted "$remote node${cpus:+ --cpus $cpus}")")
done < <(LC_ALL=C sed -e $'1s/^\xef\xbb\xbf//' -e 's/#.*//' -e $'s/\r//g' "$1" && echo)
[ -n "$first" ] || fail "$1 lists no hosts."

here=${BELLMESH_HOST:-}
if [ -z "$here" ]; then
  connection=$(eval "$ssh -n $first printenv SSH_CONNECTION") || fail "Cannot log in to $first." 1
  read -r here _ <<<"${connection##*$'\n'}"
  [ -n "$here" ] || fail "$first does not say which address this machine has. Set BELLMESH_HOST."
fi
exec "$bellmesh" launch "$2" --host "$here" "${nodes[@]}" "${@:3}"
