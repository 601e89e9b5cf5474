#!/usr/bin/env bash
# The losses and additions on TACO, without a namer: about six hours on one core. Run it again to resume.
# Usage: bash benchmarks/detectors/taco.sh [FOLDER], where the folder holds train.json, val.json and images/.
set -euo pipefail

reot init "${1:-data/taco}/train.json" --no-namer --out work_dirs/losses.py --force
compare() {
    reot compare work_dirs/losses.py --work-dir work_dirs/losses "$@" \
        --cfg-options {val,test}_evaluator.rare_by=objects
}

compare --seeds ${SEEDS:-0} --losses stock reot seesaw stock+repeat_factors stock+norcal \
    stock+retrain stock+retrain+reot stock+retrain+reot:background=joint \
    stock+repeat_factors+retrain+reot:lam=0.1,gamma=0.5,background=joint \
    stock+repeat_factors+retrain+reot+repeat_factors \
    stock+retrain+paste stock+retrain+reot+paste
# Last, so that comparison.json lists these for benchmarks.detectors.class_thresholds.
compare --seeds 0 1 2 --losses stock reot stock+retrain+paste
