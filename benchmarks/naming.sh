#!/usr/bin/env bash
# The default detector, alone and with its namer, each without and with the prior. About two hours
# of one core for TACO, and one for PlantDoc-LT. Run it again to resume.
# Usage: bash benchmarks/naming.sh taco|plantdoc_lt [tuning], with the set in data/NAME.
set -euo pipefail
name=$1
case $name in
    taco) flags=(--freeze) block=5 ;;
    plantdoc_lt) flags=(--freeze --image-size 288) block=1 ;;
esac

if [[ ${2:-} == tuning ]]; then
    python -m benchmarks.tuning_split "data/$name/train.json" "work_dirs/${name}_tuning" $block
    reot init "work_dirs/${name}_tuning" --images "data/$name/images" "${flags[@]}" --force \
        --out "work_dirs/${name}_tuning.py"
    reot compare "work_dirs/${name}_tuning.py" --work-dir "work_dirs/${name}_tuning" --seeds 10 \
        --losses stock+no_namer stock "${@:3}"
else
    reot init "data/$name/train.json" "${flags[@]}" --force --out "work_dirs/$name.py"
    reot compare "work_dirs/$name.py" --work-dir "work_dirs/$name" --seeds ${SEEDS:-0 1 2} \
        --losses stock+no_namer stock+norcal+no_namer stock+namer:strength=0 stock
fi
