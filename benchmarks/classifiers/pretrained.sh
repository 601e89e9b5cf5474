#!/usr/bin/env bash
# The pretrained classifiers of docs/results.md. Run it again to resume.
# Usage: bash benchmarks/classifiers/pretrained.sh tuning|frozen|largest|adapted, with plankton's class folders
# in data/plankton. On two cores the first two take half an hour each, and the others an hour.
set -euo pipefail

python -m benchmarks.classifiers.cifar_folders 100
cifar=data/cifar100_lt100
small=vit_small_patch14_dinov2.lvd142m
tiny=convnext_tiny.fb_in22k
init() { reot init "${@:2}" --out "work_dirs/$1.py" --force; }
compare() { reot compare "work_dirs/$1.py" --work-dir "work_dirs/$1" "${@:2}"; }
sample=(data/plankton --per-class 24 --fewest 100)
losses=(--losses softmax balanced_softmax ldam reot:gamma=0.75)

tuning() {
    python -m benchmarks.classifiers.backbone_choice $cifar/train resnet18.a1_in1k:96 $small:{98,140} $tiny:128 \
        vit_base_patch14_dinov2.lvd142m:98 vit_base_patch16_224.augreg_in21k:128
    python -m benchmarks.classifiers.backbone_choice "${sample[@]}" resnet18.a1_in1k:96 $small:98{,:stretch} \
        $tiny:96 $tiny:{64,96,128}:stretch

    # A copy without its sibling, so that the test set is not found.
    [ -d work_dirs/cifar_train ] || cp -r $cifar/train work_dirs/cifar_train
    init small_tune work_dirs/cifar_train --backbone $small --image-size 98
    init tiny_tune work_dirs/cifar_train --encoder none --image-size 128
    for name in small_tune tiny_tune; do
        compare $name --folds 5 --seeds 0 --losses reot:gamma={0.75,0.9,1}
        for rate in 0.0001 0.0003; do
            compare $name --folds 5 --seeds 0 --losses reot:gamma=0.75 \
                --cfg-options optim_wrapper.optimizer.lr=$rate
        done
    done
    for scale in 16 35; do
        compare small_tune --folds 5 --seeds 0 --losses reot:gamma=0.75 \
            --cfg-options model.head.scale=$scale
    done

    for recipe in freeze adapt; do
        init $recipe data/plankton --$recipe
        python -m benchmarks.classifiers.plankton_pilot work_dirs/$recipe.py work_dirs/pilot_$recipe.py
    done
    compare pilot_freeze --seeds 0 --losses reot:gamma=0.75
    for setting in 0.65:0.001 0.65:0.003 1.0:0.001; do
        compare pilot_adapt --seeds 0 --losses reot:gamma=0.75 --cfg-options \
            model.backbone.adapters.share=${setting%:*} optim_wrapper.optimizer.lr=${setting#*:}
    done
}

frozen() {
    init cifar_small $cifar --backbone $small --image-size 98
    time compare cifar_small --losses softmax reot:gamma=0.75
    init cifar_tiny $cifar --encoder none --image-size 128
    for name in cifar_small cifar_tiny; do
        compare $name "${losses[@]}"
    done
    python -m benchmarks.classifiers.class_mix work_dirs/cifar_small --methods softmax reot:gamma=0.75

    init plankton data/plankton
    compare plankton "${losses[@]}" --folds 5
    python -m benchmarks.classifiers.backbone_choice "${sample[@]}" --without work_dirs/plankton
    compare plankton --losses stock reot:gamma=0.75
}

largest() {
    init cifar_base $cifar --backbone vit_base_patch16_224.augreg_in21k --image-size 192
    compare cifar_base "${losses[@]}"
    python -m benchmarks.classifiers.class_mix work_dirs/cifar_base --methods softmax reot:gamma=0.75
}

adapted() {
    init adapted data/plankton --adapt
    compare adapted --losses stock reot:gamma=0.75
}

"$1"
