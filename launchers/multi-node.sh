#!/usr/bin/env bash
# Train on several nodes. Run the same line on each, and again on any node that went down.
#
#   NNODES=4 HEAD=node01 launchers/multi-node.sh --data /data/domainnet --target sketch --out /shared/runs/a
#
# HEAD is the name or address of one node, which hosts the meeting point on PORT (default: 29400). --out must be on
# storage that every node sees. NPROC and RESTARTS are as in one-node.sh. JOB tells apart jobs that share a HEAD.
# Where host names do not resolve, set NODE_ADDR to each node's own address.
set -euo pipefail

# Otherwise the nodes that survive never tell a returning one where the ranks meet, and all of them time out.
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1

options=()
if [[ -n "${NODE_ADDR:-}" ]]; then
  options+=(--local-addr "$NODE_ADDR")
  [[ "$NODE_ADDR" != "${HEAD:-}" ]] || options+=(--rdzv-conf is_host=1)
fi

exec torchrun --nnodes "${NNODES:?set NNODES to the number of nodes}" \
  --nproc_per_node "${NPROC:-gpu}" \
  --rdzv-backend c10d \
  --rdzv-endpoint "${HEAD:?set HEAD to the name of one node}:${PORT:-29400}" \
  --rdzv-id "${JOB:-dgscale}" \
  --max-restarts "${RESTARTS:-3}" \
  --signals-to-handle SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 \
  "${options[@]}" \
  -m dgscale.train "$@"
