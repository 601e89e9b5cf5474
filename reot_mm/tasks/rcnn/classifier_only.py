"""Retrains only the last layer of a trained R-CNN."""

import gc
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.nn.modules.batchnorm import _BatchNorm

from reot_mm.checks import warn
from reot_mm.errors import BadValue
from reot_mm.runtime.checkpoints import unwrapped


class ClassifierOnlyHook(Hook):
    """Freezes all but each bbox head's ``fc_cls``, so that no gradient is computed for the rest.

    BatchNorm keeps its statistics. Give the trained model as ``load_from``.
    """

    priority = "HIGHEST"

    def before_run(self, runner: Runner) -> None:
        model = unwrapped(runner.model)
        classifiers = [each for name, each in model.named_modules() if name.endswith(".fc_cls")]
        if not classifiers:
            raise BadValue("ClassifierOnlyHook found no fc_cls. It needs an R-CNN's bbox head.")
        model.requires_grad_(False)
        for layer in classifiers:
            layer.requires_grad_(True)
        self._norms = [each for each in model.modules() if isinstance(each, _BatchNorm)]
        if model is not runner.model:  # DDP waits for the gradients that it was built to expect
            runner.model = model
            gc.collect()
            runner.model = runner.wrap_model(runner.cfg.get("model_wrapper_cfg"), model)

    def before_train(self, runner: Runner) -> None:
        if not runner.cfg.get("load_from") and runner.iter == 0:
            warn("ClassifierOnlyHook trains on random features. Set load_from to a trained model.")

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        for norm in self._norms:  # each epoch and each validation switches them back on
            norm.eval()
