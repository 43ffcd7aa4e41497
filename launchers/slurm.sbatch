#!/usr/bin/env bash
# Train under SLURM. The job stages its data to each node's disk, saves when it is preempted or runs out of time,
# and goes back into the queue until the run is finished.
#
#   sbatch --nodes 4 launchers/slurm.sbatch /shared/domainnet /shared/runs/a --target sketch --preset fsdcl-domainnet
#
# The arguments are the data, the run's folder on shared storage, and any training flags. Submit from a shell in which
# dgscale is installed. STAGE_DIR is a local disk (default: $SLURM_TMPDIR or /tmp), or "none" to read in place.
# NPROC is the number of ranks a node (default: one a GPU). Options given to sbatch override the ones below.
#
#SBATCH --job-name=dgscale
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -uo pipefail

STOPPED=75

# Runs once on each node. torchrun exits with 1 for a stop and for a failure alike, so this tells the two apart.
# SLURM signals every process of the step. Passing a signal on as well would make torchrun abandon the saving ranks.
# shellcheck disable=SC2329 # srun calls it.
on_node() {
  local data=$1 out=$2 stopped=''
  shift 2
  trap 'stopped=1' TERM USR1
  if [[ "${data,,}" == *.[ct]sv ]]; then
    echo "The images that $data lists are read in place. To stage them, give a pack." >&2
  elif [[ "${STAGE_DIR:-}" != none ]]; then
    stage=$(mktemp -d "${STAGE_DIR:-${SLURM_TMPDIR:-/tmp}}/dgscale-$SLURM_JOB_ID-XXXX") || return
    trap 'chmod -R u+w "$stage"; rm -rf "$stage"' EXIT
    echo "Staging $data to $stage on $(hostname)." >&2
    cp -RL -- "$data" "$stage/" || return $((stopped ? STOPPED : 1))
    data="$stage/$(basename -- "$data")"
  fi
  [[ -z "$stopped" ]] || return "$STOPPED"
  torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc_per_node "${NPROC:-gpu}" \
    --rdzv-backend c10d --rdzv-endpoint "$HEAD:$((20000 + SLURM_JOB_ID % 10000))" \
    --rdzv-id "$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}" --rdzv-conf "is_host=$((SLURM_NODEID == 0))" \
    --local-addr "$SLURMD_NODENAME" --max-restarts "${RESTARTS:-3}" \
    --signals-to-handle SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 \
    -m dgscale.train --data "$data" --out "$out" "$@" || return $((stopped ? STOPPED : 1))
}

if (($# < 2)); then
  echo "usage: sbatch slurm.sbatch DATA RUN [training flags]" >&2
  exit 2
fi
HEAD=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export HEAD STOPPED
export -f on_node

# USR1 warns of the time limit. TERM reaches this shell from scancel, which must not requeue, and from a preemption
# with no grace time, which SLURM requeues by itself.
terminated=''
trap 'scancel --signal=USR1 "$SLURM_JOB_ID"' USR1
trap 'terminated=1' TERM

srun --ntasks-per-node=1 bash -c 'on_node "$@"' on_node "$@" &
step=$!
while kill -0 "$step" 2>/dev/null; do wait "$step"; done # A signal ends a wait early.
wait "$step"
status=$?
if ((status == STOPPED)) && [[ -z "$terminated" ]]; then
  echo "The run is saved and unfinished. Requeueing job $SLURM_JOB_ID." >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
