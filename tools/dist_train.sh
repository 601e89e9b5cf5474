#!/usr/bin/env bash
# Train on several GPUs, or CPU ranks. For several nodes, run it on each: see torchrun.sh.
set -euo pipefail
(($# >= 2)) || { echo "usage: $0 CONFIG RANKS_A_NODE [train.py flags]" >&2; exit 2; }

tools=$(dirname "$0")
exec bash "$tools/torchrun.sh" "$2" "$tools/train.py" "$1" --launcher pytorch "${@:3}"
