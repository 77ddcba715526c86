#!/usr/bin/env bash
# Run a job on the nodes of a Slurm allocation. With --wait, sbatch returns the job's exit status.
# Usage: sbatch --wait --nodes N --cpus-per-task C deploy/slurm.sh JOB.toml [OPTION ...]
#
# Without --cpus-per-task, as under --exclusive, each node uses all the CPUs that the job has on it.
# With --array=0-K, a comparison is split into that many shards. A job that is requeued continues from its checkpoint.
#   BELLMESH_HOST  the first node's address, if the others should not use its NodeAddr
#SBATCH --job-name=bellmesh
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

job=${1:?Usage: sbatch --wait slurm.sh JOB.toml [OPTION ...]}
bellmesh=$(command -v "${BELLMESH:-bellmesh}")
names=$(scontrol show hostnames "${SLURM_JOB_NODELIST:?Submit this script with sbatch.}")
mapfile -t hosts <<<"$names"

# SLURM_CPUS_ON_NODE is only this node's count. Every node's is in a list such as 72(x2),36.
allotted=()
IFS=, read -ra groups <<<"${SLURM_JOB_CPUS_PER_NODE:-}"
for group in "${groups[@]}"; do
  IFS='(x)' read -r count _ times <<<"${group%)}"
  for ((i = 0; i < ${times:-1}; i++)); do allotted+=("$count"); done
done

options=()
for i in "${!hosts[@]}"; do
  cpus=${SLURM_CPUS_PER_TASK:-${allotted[i]:-${SLURM_CPUS_ON_NODE:-1}}}
  step="srun --nodes=1 --ntasks=1 --nodelist=${hosts[i]} --cpus-per-task=$cpus --overlap --unbuffered"
  options+=(--node "$step '$bellmesh' node --cpus $cpus")
done
if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
  # An array that runs only some shards again has fewer tasks than there are shards.
  options+=(--shard "$SLURM_ARRAY_TASK_ID/${BELLMESH_SHARDS:-$SLURM_ARRAY_TASK_COUNT}")
fi

here=${BELLMESH_HOST:-}
if [ -z "$here" ]; then
  if [[ $(scontrol show node "${SLURMD_NODENAME:-${hosts[0]}}") =~ NodeAddr=([^[:space:]]+) ]]; then
    here=${BASH_REMATCH[1]}
  else
    here=$(hostname)
    echo "Slurm does not give this node's NodeAddr, so its host name, $here, is used." >&2
  fi
fi
exec "$bellmesh" launch "$job" --host "$here" "${options[@]}" "${@:2}"
