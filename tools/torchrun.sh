#!/usr/bin/env bash
# torchrun.sh RANKS_A_NODE SCRIPT [arguments], with MMDetection's variables for several nodes.
set -euo pipefail

exec "${PYTHON:-python}" -m torch.distributed.run \
    --nnodes "${NNODES:-1}" --node_rank "${NODE_RANK:-0}" \
    --master_addr "${MASTER_ADDR:-127.0.0.1}" --master_port "${PORT:-29500}" \
    --nproc_per_node "$@"
