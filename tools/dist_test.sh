#!/usr/bin/env bash
# Test on several GPUs, or CPU ranks. For several nodes, run it on each: see torchrun.sh.
set -euo pipefail
(($# >= 3)) || { echo "usage: $0 CONFIG CHECKPOINT RANKS_A_NODE [test.py flags]" >&2; exit 2; }

tools=$(dirname "$0")
exec bash "$tools/torchrun.sh" "$3" "$tools/test.py" "$1" "$2" --launcher pytorch "${@:4}"
