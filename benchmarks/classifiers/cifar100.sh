#!/usr/bin/env bash
# Downloads CIFAR-100, thins it to a long tail, and trains the default classifier with cross-entropy
# and with RE-OT. With bfloat16, about an hour of one core. Run it again to resume.
set -euo pipefail

python -m benchmarks.classifiers.cifar_folders 100
reot init data/cifar100_lt100 --force --out work_dirs/cifar.py
reot compare work_dirs/cifar.py --work-dir work_dirs/cifar --jobs 1 --losses stock reot:gamma=1.0
python -m benchmarks.tables cifar100 --of work_dirs/cifar --title CIFAR-100-LT \
    --rows cross-entropy "RE-OT: the default" --columns top-1=accuracy/top1 many=accuracy/many \
    few=accuracy/few "calibration error=accuracy/ece"
