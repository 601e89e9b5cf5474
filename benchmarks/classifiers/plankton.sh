#!/usr/bin/env bash
# The default classifier on data/plankton, in five folds. About 15 minutes of one core. Run it again
# to resume.
set -euo pipefail

reot init data/plankton --force --out work_dirs/plankton.py
reot compare work_dirs/plankton.py --work-dir work_dirs/plankton --jobs 1 --folds 5 \
    --losses reot:gamma=1.0
python -m benchmarks.tables plankton --of work_dirs/plankton --title plankton --rows "the default" \
    --columns "balanced accuracy=accuracy/balanced" top-1=accuracy/top1 many=accuracy/many \
    few=accuracy/few "calibration error=accuracy/ece"
