#!/usr/bin/env bash
# Run a job on the nodes of a Slurm allocation. With --wait, sbatch returns the job's exit status.
# Usage: sbatch --wait --nodes N --cpus-per-task C deploy/slurm.sh JOB.toml [OPTION ...]
#
# With --array=0-K, a comparison is split into that many shards. A job that is requeued continues from its checkpoint.
#   BELLMESH_HOST  the first node's address, if its host name does not lead to the one that the others should use
#SBATCH --job-name=bellmesh
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

job=${1:?Usage: sbatch --wait slurm.sh JOB.toml [OPTION ...]}
bellmesh=$(command -v "${BELLMESH:-bellmesh}")
cpus=${SLURM_CPUS_PER_TASK:-1}

options=()
for host in $(scontrol show hostnames "${SLURM_JOB_NODELIST:?Submit this script with sbatch.}"); do
  step="srun --nodes=1 --ntasks=1 --nodelist=$host --cpus-per-task=$cpus --overlap --unbuffered"
  options+=(--node "$step '$bellmesh' node --cpus $cpus")
done
if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
  # An array that runs only some shards again has fewer tasks than there are shards.
  options+=(--shard "$SLURM_ARRAY_TASK_ID/${BELLMESH_SHARDS:-$SLURM_ARRAY_TASK_COUNT}")
fi
exec "$bellmesh" launch "$job" --host "${BELLMESH_HOST:-$(hostname)}" "${options[@]}" "${@:2}"
