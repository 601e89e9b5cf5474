# Written by scripts/write_metafile.py. No trained weights are published.
Collections:
- Name: RE-OT
Models:
- Name: resnet18_reot_stock_cifar10-lt
  In Collection: RE-OT
  Config: configs/cifar_lt/resnet18_reot_stock_cifar10-lt.py
- Name: resnet32_reot-paper_cifar10-lt
  In Collection: RE-OT
  Config: configs/cifar_lt/resnet32_reot-paper_cifar10-lt.py
- Name: resnet32_reot-paper_cifar100-lt
  In Collection: RE-OT
  Config: configs/cifar_lt/resnet32_reot-paper_cifar100-lt.py
- Name: resnet32_reot_cifar10-lt
  In Collection: RE-OT
  Config: configs/cifar_lt/resnet32_reot_cifar10-lt.py
- Name: resnet32_reot_cifar100-lt
  In Collection: RE-OT
  Config: configs/cifar_lt/resnet32_reot_cifar100-lt.py
- Name: resnet8_reot_20e_cifar10-lt-folders
  In Collection: RE-OT
  Config: configs/cifar_lt/resnet8_reot_20e_cifar10-lt-folders.py
- Name: resnet8_reot_20e_cifar100-lt-folders
  In Collection: RE-OT
  Config: configs/cifar_lt/resnet8_reot_20e_cifar100-lt-folders.py
- Name: resnet32_kcl_1000e_cifar10-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet32_kcl_1000e_cifar10-lt.py
- Name: resnet32_kcl_1000e_cifar100-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet32_kcl_1000e_cifar100-lt.py
- Name: resnet32_probe-ldam_200e_cifar10-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet32_probe-ldam_200e_cifar10-lt.py
- Name: resnet32_probe-ldam_200e_cifar100-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet32_probe-ldam_200e_cifar100-lt.py
- Name: resnet32_tsc_1000e_cifar10-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet32_tsc_1000e_cifar10-lt.py
- Name: resnet32_tsc_1000e_cifar100-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet32_tsc_1000e_cifar100-lt.py
- Name: resnet50_kcl_8xb32-400e_imagenet-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet50_kcl_8xb32-400e_imagenet-lt.py
- Name: resnet50_kcl_8xb32-400e_inat2018
  In Collection: RE-OT
  Config: configs/contrastive/resnet50_kcl_8xb32-400e_inat2018.py
- Name: resnet50_probe-balanced_8xb256-40e_imagenet-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet50_probe-balanced_8xb256-40e_imagenet-lt.py
- Name: resnet50_probe-balanced_8xb256-40e_inat2018
  In Collection: RE-OT
  Config: configs/contrastive/resnet50_probe-balanced_8xb256-40e_inat2018.py
- Name: resnet50_probe_100e_cifar10-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet50_probe_100e_cifar10-lt.py
- Name: resnet50_probe_100e_cifar100-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet50_probe_100e_cifar100-lt.py
- Name: resnet50_reot_500e_cifar10-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet50_reot_500e_cifar10-lt.py
- Name: resnet50_reot_500e_cifar100-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet50_reot_500e_cifar100-lt.py
- Name: resnet50_tsc_8xb32-400e_imagenet-lt
  In Collection: RE-OT
  Config: configs/contrastive/resnet50_tsc_8xb32-400e_imagenet-lt.py
- Name: resnet50_tsc_8xb32-400e_inat2018
  In Collection: RE-OT
  Config: configs/contrastive/resnet50_tsc_8xb32-400e_inat2018.py
- Name: resnet8_probe_8e_cifar10-lt-folders
  In Collection: RE-OT
  Config: configs/contrastive/resnet8_probe_8e_cifar10-lt-folders.py
- Name: resnet8_reot_16e_cifar10-lt-folders
  In Collection: RE-OT
  Config: configs/contrastive/resnet8_reot_16e_cifar10-lt-folders.py
- Name: resnet10_reot-paper_imagenet-lt
  In Collection: RE-OT
  Config: configs/imagenet_lt/resnet10_reot-paper_imagenet-lt.py
- Name: resnet50_reot-paper_8xb64_imagenet-lt
  In Collection: RE-OT
  Config: configs/imagenet_lt/resnet50_reot-paper_8xb64_imagenet-lt.py
- Name: cascade-mask-rcnn_r50_fpn_reot_sample1e-3_ms-2x_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/cascade-mask-rcnn_r50_fpn_reot_sample1e-3_ms-2x_lvis-v1.py
- Name: fcos_r50_fpn_reot_sample1e-3_1x_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/fcos_r50_fpn_reot_sample1e-3_1x_lvis-v1.py
- Name: mask-rcnn_r50_fpn_ce-namer_sample1e-3_ms-1x_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/mask-rcnn_r50_fpn_ce-namer_sample1e-3_ms-1x_lvis-v1.py
- Name: mask-rcnn_r50_fpn_ce_random_ms-1x_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/mask-rcnn_r50_fpn_ce_random_ms-1x_lvis-v1.py
- Name: mask-rcnn_r50_fpn_ce_sample1e-3_ms-1x_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/mask-rcnn_r50_fpn_ce_sample1e-3_ms-1x_lvis-v1.py
- Name: mask-rcnn_r50_fpn_ce_sample1e-3_ms-2x_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/mask-rcnn_r50_fpn_ce_sample1e-3_ms-2x_lvis-v1.py
- Name: mask-rcnn_r50_fpn_reot-normed_sample1e-3_ms-2x_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/mask-rcnn_r50_fpn_reot-normed_sample1e-3_ms-2x_lvis-v1.py
- Name: mask-rcnn_r50_fpn_reot-paper-classifier_8xb1-22k_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/mask-rcnn_r50_fpn_reot-paper-classifier_8xb1-22k_lvis-v1.py
- Name: mask-rcnn_r50_fpn_reot-paper_8xb1-22k_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/mask-rcnn_r50_fpn_reot-paper_8xb1-22k_lvis-v1.py
- Name: mask-rcnn_r50_fpn_reot_sample1e-3_ms-1x_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/mask-rcnn_r50_fpn_reot_sample1e-3_ms-1x_lvis-v1.py
- Name: mask-rcnn_r50_fpn_reot_sample1e-3_ms-2x_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/mask-rcnn_r50_fpn_reot_sample1e-3_ms-2x_lvis-v1.py
- Name: mask-rcnn_r50_fpn_seesaw-normed_sample1e-3_ms-2x_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/mask-rcnn_r50_fpn_seesaw-normed_sample1e-3_ms-2x_lvis-v1.py
- Name: mask2former_r50_reot_sample1e-3_lsj-50e_lvis-v1
  In Collection: RE-OT
  Config: configs/lvis/mask2former_r50_reot_sample1e-3_lsj-50e_lvis-v1.py
- Name: gcn_reot_bbbp-csv
  In Collection: RE-OT
  Config: configs/molecule/gcn_reot_bbbp-csv.py
- Name: gcn_reot_ogbg-molbace
  In Collection: RE-OT
  Config: configs/molecule/gcn_reot_ogbg-molbace.py
- Name: gcn_reot_ogbg-molbbbp
  In Collection: RE-OT
  Config: configs/molecule/gcn_reot_ogbg-molbbbp.py
