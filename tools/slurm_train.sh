#!/usr/bin/env bash
# Train under Slurm, one task a GPU. Reads GPUS, GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS.
set -euo pipefail
(($# >= 4)) || { echo "usage: $0 PARTITION JOB_NAME CONFIG WORK_DIR [train.py flags]" >&2; exit 2; }

gpus=${GPUS:-8}
gpus_a_node=${GPUS_PER_NODE:-$((gpus < 8 ? gpus : 8))}
read -ra srun_args <<<"${SRUN_ARGS:-}"

exec srun --partition="$1" --job-name="$2" --kill-on-bad-exit=1 \
    --ntasks="$gpus" --ntasks-per-node="$gpus_a_node" --gres="gpu:$gpus_a_node" \
    --cpus-per-task="${CPUS_PER_TASK:-5}" ${srun_args[@]+"${srun_args[@]}"} \
    "${PYTHON:-python}" -u "$(dirname "$0")/train.py" "$3" --work-dir "$4" --launcher slurm "${@:5}"
