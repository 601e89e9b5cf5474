#!/usr/bin/env bash
# The default detector: alone, and with each part of its namer. With bfloat16, about an hour and a
# half of one core for PlantDoc-LT, and twice that for TACO. Run it again to resume.
# Usage: bash benchmarks/detectors/naming.sh taco|plantdoc_lt [tuning ROW...], with the set in
# data/NAME.
set -euo pipefail
name=$1
case $name in
    taco) about=litter block=5 kind=segm title="TACO, masks" ;;
    plantdoc_lt) about="a plant leaf" block=1 kind=bbox title="PlantDoc-LT, boxes" ;;
esac

if [[ ${2:-} == tuning ]]; then
    python -m benchmarks.detectors.tuning_split "data/$name/train.json" "work_dirs/${name}_tuning" $block
    reot init "work_dirs/${name}_tuning" --images "data/$name/images" --about "$about" --force \
        --out "work_dirs/${name}_tuning.py"
    exec reot compare "work_dirs/${name}_tuning.py" --work-dir "work_dirs/${name}_tuning" \
        --seeds 10 --jobs 1 --losses stock "${@:3}"
fi

names=work_dirs/${name}_names
python -m benchmarks.detectors.wrong_names "data/$name/train.json" "$names"
reot init "data/$name/train.json" --about "$about" --force --out "work_dirs/$name.py"
rows=(stock+namer:encoder=None stock+no_namer stock+namer:evidence=examples)
titles=("a namer without the encoder" "the detector alone" "with the encoder, by examples")
if [[ $name == plantdoc_lt ]]; then
    rows+=("stock+namer:synonyms=$names/"{shuffled,numbers}.json)
    titles+=("and shuffled names" "and numbers for names")
fi
rows+=(stock+namer:evidence=names,weight=1 stock)
titles+=("by names alone" "by both: the default")
# One at a time, so that a seed's rows share the crops that its first has read.
reot compare "work_dirs/$name.py" --work-dir "work_dirs/$name" --seeds ${SEEDS:-0 1 2} --jobs 1 \
    --losses "${rows[@]}"
python -m benchmarks.tables "$name" --of "work_dirs/$name" --title "$title" --rows "${titles[@]}" \
    --columns AP=coco/${kind}_AP APr=coco/${kind}_APr "fixed AP=coco/${kind}_fixed_AP" \
    "fixed APr=coco/${kind}_fixed_APr" "macro F1=coco/${kind}_macro_F1"
