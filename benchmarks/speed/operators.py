"""The stock LVIS Mask R-CNN's training step, with mmcv's compiled operators and with the stand-ins.

Run, with a compiled mmcv: python -m benchmarks.speed.operators
The image is noise, the weights random.
"""

import contextlib
import io
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from mmdet.testing import demo_mm_inputs
from mmengine.hub import get_config
from mmengine.registry import MODELS, init_default_scope

from benchmarks.speed.timing import median_seconds
from reot_mm.environment import describe_machine
from reot_mm.operators import SUPPLIED, uses_stand_ins
from reot_mm.patches import replaced

CONFIG = "mmdet::lvis/mask-rcnn_r50_fpn_sample1e-3_ms-1x_lvis-v1.py"
STEPS = 3


@contextlib.contextmanager
def stand_ins() -> Iterator[None]:
    """Within it, even a compiled mmcv uses them."""
    supplied = SimpleNamespace(**{each.__name__: each for each in SUPPLIED})
    with contextlib.ExitStack() as stack:
        for name in ("nms", "roi_align", "focal_loss", "multi_scale_deform_attn"):
            stack.enter_context(replaced(sys.modules[f"mmcv.ops.{name}"], "ext_module", supplied))
        yield


class Training:
    def __init__(self, operators: Any) -> None:
        torch.manual_seed(0)
        self.model = MODELS.build(get_config(CONFIG).model).train()
        self.optimizer = torch.optim.SGD(self.model.parameters(), 1e-4)
        self.operators, self.losses = operators, list[float]()

    def step(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            batch = demo_mm_inputs(1, [[3, 480, 640]], num_items=[12], with_mask=True)
        torch.manual_seed(len(self.losses))
        with self.operators():
            outputs = self.model(**self.model.data_preprocessor(batch, True), mode="loss")
            (loss := self.model.parse_losses(outputs)[0]).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.losses.append(round(loss.item(), 4))


def main() -> None:
    torch.set_num_threads(1)
    init_default_scope("mmdet")
    runs = {"compiled": Training(contextlib.nullcontext), "stand-ins": Training(stand_ins)}
    if uses_stand_ins():
        sys.exit("This mmcv is not compiled, so there is nothing to compare with.")
    seconds = median_seconds({name: run.step for name, run in runs.items()}, STEPS)
    print(describe_machine())
    for name, run in runs.items():
        ratio = seconds[name] / seconds["compiled"]
        print(f"{name}: {seconds[name]:.1f} s a step, {ratio:.2f} times; losses {run.losses}")


if __name__ == "__main__":
    main()
