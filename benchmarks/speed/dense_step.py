"""What the prior adds to a dense detector's training step.

python -m benchmarks.speed.dense_step

The image is noise. The light FCOS without its backbone is the hardest case: its step is short.
"""

import contextlib
import functools
import io
from typing import Any

import torch
from mmdet.testing import demo_mm_inputs
from mmengine.registry import MODELS, init_default_scope

from benchmarks.speed.timing import median_seconds
from reot_mm.environment import describe_machine
from reot_mm.runtime.configs import SHIPPED, load_config

CLASSES, ROUNDS = 60, 100


def step(neck: Any, head: Any, loss: Any, maps: list[torch.Tensor], samples: list[Any]) -> None:
    head.loss_cls = loss
    torch.autograd.backward(list(head.loss(neck(maps), samples).values()))


def main() -> None:
    torch.set_num_threads(1)
    cfg = load_config(SHIPPED / "_base_/light_fcos.py").model
    init_default_scope("mmdet")
    neck = MODELS.build(cfg.neck | {"in_channels": [384, 384], "in_strides": [16, 16]})
    head = MODELS.build(cfg.bbox_head | {"num_classes": CLASSES, "backbone_channels": 768})
    head.init_weights()
    prior = {
        "type": "SigmoidPriorLoss",
        "wraps": "FocalLoss",
        "class_counts": range(1, CLASSES + 1),
    }
    losses = {"stock": head.loss_cls, "prior": MODELS.build(cfg.bbox_head.loss_cls | prior)}
    with contextlib.redirect_stdout(io.StringIO()):
        samples = demo_mm_inputs(2, [[3, 512, 512]] * 2, num_classes=CLASSES - 1)["data_samples"]
    maps = [torch.randn(2, 384, 32, 32)] * 2
    calls = {
        name: functools.partial(step, neck, head, losses[name], maps, samples) for name in losses
    }
    stock, ours = median_seconds(calls, ROUNDS).values()
    print(describe_machine())
    print(f"Forward and backward: {1e3 * stock:.1f} ms; {ours / stock:.3f} with the prior")


if __name__ == "__main__":
    main()
