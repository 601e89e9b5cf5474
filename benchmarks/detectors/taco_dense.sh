#!/usr/bin/env bash
# The tables of docs/results.md on dense and query detectors: about three hours on one core, once
# benchmarks/detectors/taco.sh has filled the feature cache. Usage: bash benchmarks/detectors/taco_dense.sh [FOLDER]
set -euo pipefail
taco=${1:-data/taco}
rows=(stock reot:strength=0.25 reot:strength=0.5 stock+repeat_factors efl federated)

python -m benchmarks.detectors.tuning_split "$taco/train.json" work_dirs/tune
ln -sfn "$(realpath "$taco/images")" work_dirs/tune/images
reot init work_dirs/tune --family dense --out work_dirs/dense_tune.py --force
reot compare work_dirs/dense_tune.py --work-dir work_dirs/dense_tune --seeds 10 --no-fixed-ap \
    --losses "${rows[@]}"
reot init "$taco/train.json" --family dense --out work_dirs/dense.py --force
reot compare work_dirs/dense.py --work-dir work_dirs/dense --losses "${rows[@]}" \
    --cfg-options {val,test}_evaluator.rare_by=objects

detr() {  # on the scenes of a seed, with the other arguments as training seeds
    python -c "import pathlib, reot_mm.workflows.demo.digits as digits
digits.write_digit_scenes(pathlib.Path('work_dirs/scenes$1'), seed=$1)"
    reot init "work_dirs/scenes$1" --base configs/_base_/detr_tiny_digits.py --force \
        --out "work_dirs/detr$1.py"
    reot compare "work_dirs/detr$1.py" --work-dir "work_dirs/detr$1" --losses stock reot \
        --seeds "${@:2}"
}
detr 10 10
detr 0 0 1 2
