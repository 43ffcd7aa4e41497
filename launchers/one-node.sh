#!/usr/bin/env bash
# Train on every GPU of this machine, carrying on from the last checkpoint if a rank dies.
#
#   launchers/one-node.sh --data /data/domainnet --target sketch --preset fsdcl-domainnet
#
# NPROC is the number of ranks (default: one a GPU), RESTARTS the number of retries (default: 3).
set -euo pipefail

# Without SIGUSR1 in this list, that signal would kill torchrun and orphan the ranks.
exec torchrun --standalone --local-addr 127.0.0.1 \
  --nproc_per_node "${NPROC:-gpu}" \
  --max-restarts "${RESTARTS:-3}" \
  --signals-to-handle SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 \
  -m dgscale.train "$@"
