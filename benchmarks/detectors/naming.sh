#!/usr/bin/env bash
# The default detector: alone, and with each part of its namer. About four hours of one core for
# TACO, and as long for PlantDoc-LT. Run it again to resume.
# Usage: bash benchmarks/detectors/naming.sh taco|plantdoc_lt [tuning ROW...|wrong_names], with the set in
# data/NAME.
set -euo pipefail
name=$1
case $name in
    taco) about=litter block=5 ;;
    plantdoc_lt) about="a plant leaf" block=1 ;;
esac

if [[ ${2:-} == tuning ]]; then
    python -m benchmarks.detectors.tuning_split "data/$name/train.json" "work_dirs/${name}_tuning" $block
    reot init "work_dirs/${name}_tuning" --images "data/$name/images" --about "$about" --force \
        --out "work_dirs/${name}_tuning.py"
    exec reot compare "work_dirs/${name}_tuning.py" --work-dir "work_dirs/${name}_tuning" \
        --seeds 10 --losses stock "${@:3}"
fi

examples=stock+namer:evidence=examples
rows=(stock+namer:encoder=None,weight=0.5,crops_a_class=300 stock+no_namer $examples
    stock+namer:evidence=names,weight=1 stock)
if [[ ${2:-} == wrong_names ]]; then
    python -m benchmarks.detectors.wrong_names "data/$name/train.json" "work_dirs/${name}_names"
    rows=($examples "stock+namer:synonyms=work_dirs/${name}_names/"{shuffled,numbers}.json)
fi
reot init "data/$name/train.json" --about "$about" --force --out "work_dirs/$name.py"
reot compare "work_dirs/$name.py" --work-dir "work_dirs/$name" --seeds ${SEEDS:-0 1 2} \
    --losses "${rows[@]}"
