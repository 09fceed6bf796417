#!/bin/bash
#SBATCH --job-name=hotdist
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=04:00:00
#SBATCH --dependency=singleton
#SBATCH --requeue
#SBATCH --signal=B:TERM@120
#
# sbatch deploy/slurm/hotdist.sbatch PIPELINE [OPTION...]
# Submit from a folder that all nodes share, with hotdist on PATH.
set -euo pipefail

private=$(mktemp --directory "$PWD/.hotdist-job.XXXXXX")
on_node=/tmp/hotdist-$(openssl rand -hex 16)
services=()
trap 'kill "${services[@]}" 2>/dev/null || true; wait; rm -rf "$private"
      srun rm -rf "$on_node" || true' EXIT

# Only the first job compiles. Its cache outlasts it, and serves every node that has AVX2.
export HOTDIST_PORTABLE_KERNELS=${HOTDIST_PORTABLE_KERNELS-1}
hotdist compile --log-format json

# Dask unpickles what it keeps on each node's disk, so no other user may put it there.
srun mkdir --mode 700 "$on_node"
export DASK_TEMPORARY_DIRECTORY=${DASK_TEMPORARY_DIRECTORY-$on_node}

# Other users can reach these nodes. Only holders of this job's key may talk to its cluster.
openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=hotdist \
    -keyout "$private/key.pem" -out "$private/cert.pem" 2>/dev/null
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$private/cert.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$private/cert.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$private/key.pem"
done
# Dask's web servers ask for no key, and would show its logs even with no dashboard.
export DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES='[]' DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'

port=${SCHEDULER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
export DASK_SCHEDULER_ADDRESS=tls://$SLURMD_NODENAME:$port
dask scheduler --protocol tls --host "$SLURMD_NODENAME" --port "$port" \
    --no-dashboard --dashboard-address 127.0.0.1:0 &
services+=($!)
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 \
    dask worker --protocol tls --nworkers 1 --nthreads "$SLURM_CPUS_PER_TASK" \
    --no-dashboard --dashboard-address 127.0.0.1:0 &
services+=($!)

hotdist run "$@" --log-format json &
runner=$!
# Near the time limit, let the runner write a checkpoint for the next job to resume from.
trap 'kill "$runner"; wait "$runner"' TERM
wait "$runner"
