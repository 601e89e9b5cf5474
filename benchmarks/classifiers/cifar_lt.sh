#!/usr/bin/env bash
# The CIFAR-LT tables of docs/results.md: two to three hours on two cores.
set -euo pipefail

for classes in 10 100; do python -m benchmarks.classifiers.cifar_folders $classes; done

compare() {
    reot compare "resnet8_reot_20e_cifar$1-lt-folders" --work-dir "work_dirs/cifar$1_lt" "${@:2}" \
        --cfg-options optim_wrapper.type=BFloat16OptimWrapper ${OPTION:-}
}
ramp=reot:begin=0.3,end=0.6

# Tuning, on the half of CIFAR-10's test images that is never reported.
OPTION=model.backbone.zero_init_residual=True compare 10 --split val --seeds 10 --losses \
    balanced_softmax reot $ramp reot:gamma=0.76,begin=0.733,sharpen_at=0.953 reot:gamma=0.4 \
    reot:sharpen_at=0,sharpen=1.2 reot:sharpen_at=0.6,sharpen=1.4 reot:sample_wise=True
compare 10 --split val --seeds 10 --losses \
    balanced_softmax reot $ramp reot:sharpen_at=0,sharpen=0.9 $ramp,sharpen_at=0,sharpen=0.9

compare 10 --seeds 0 1 2 3 4 --losses balanced_softmax $ramp
compare 10 --losses softmax focal ldam logit_adjustment cb_ce cb_focal balanced_softmax $ramp
compare 10 --losses $ramp ldam
compare 100 --losses balanced_softmax $ramp
compare 100 --losses softmax balanced_softmax $ramp

# The weak models of the class mix table, in float32.
reot compare resnet8_reot_20e_cifar100-lt-folders --work-dir work_dirs/cifar100_mix \
    --losses softmax $ramp
python -m benchmarks.classifiers.class_mix work_dirs/cifar100_mix
