#!/usr/bin/env bash
# The contrastive tables of docs/results.md: about four hours on two cores.
set -euo pipefail

python -m benchmarks.classifiers.cifar_folders 10

compare() {
    reot compare resnet8_reot_16e_cifar10-lt-folders --then resnet8_probe_8e_cifar10-lt-folders \
        --work-dir work_dirs/contrastive "$@" --cfg-options \
        optim_wrapper.type=BFloat16OptimWrapper then.optim_wrapper.type=BFloat16OptimWrapper
}

# Tuning, on the half of the test images that is never reported. SupCon is lam=0.
compare --split val --seeds 0 --losses supcon reot:lam=0.5 reot:lam=1

compare --seeds 0 1 --losses supcon simclr reot:lam=1 kcl tsc
compare --seeds 0 1 --losses kcl tsc

# What SupCon's lead over SimCLR depends on: the length of training, the views and the probe.
lead() {
    reot compare resnet8_reot_16e_cifar10-lt-folders --then resnet8_probe_8e_cifar10-lt-folders \
        --work-dir "work_dirs/contrastive_$1" --seeds 0 --losses supcon simclr "${@:2}"
}
views=train_dataloader.dataset.pipeline.0
lead 16
lead 100 --cfg-options train_cfg.max_epochs=100 train_cfg.val_interval=25
lead mild --cfg-options $views.smallest_area=0.8 "$views.jitter=[0,0,0,0]"
python -m benchmarks.classifiers.probe_check work_dirs/contrastive_100
