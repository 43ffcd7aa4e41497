#!/usr/bin/env bash
# Train under DeepSpeed's own launcher, with one of the configs in launchers/deepspeed/ or a file of yours.
#
#   ZERO=zero3 launchers/deepspeed.sh --data /data/domainnet --target sketch --preset safs-domainnet
#
# ZERO is zero1, zero2 (the default), zero3, zero3-offload or a path. NPROC is the number of ranks a node (default:
# one a GPU). HOSTFILE lists the nodes of a job on several. PORT is the port that the ranks meet on (default: 29500).
set -euo pipefail

config="${ZERO:-zero2}"
[[ -f "$config" ]] || config="$(cd "$(dirname "$0")" && pwd)/deepspeed/$config.json"

deepspeed ${NPROC:+--num_gpus "$NPROC"} ${HOSTFILE:+--hostfile "$HOSTFILE"} --master_port "${PORT:-29500}" \
  --module dgscale.train --engine deepspeed --deepspeed-config "$config" "$@" &
runner=$!

# On one node DeepSpeed's runner would die of a signal and orphan the ranks. Its child passes SIGTERM on to them.
trap 'if [[ -n "${HOSTFILE:-}" ]]; then kill -TERM "$runner"; else pkill -TERM -P "$runner"; fi' TERM USR1 INT
while kill -0 "$runner" 2>/dev/null; do wait "$runner" || true; done # A signal ends a wait early.
wait "$runner"
