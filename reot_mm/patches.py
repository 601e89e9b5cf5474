"""Every change that we make to another package.

For the whole process:

- ``lvis.eval`` gets back ``np.float``, which numpy 1.24 dropped.
- An mmcv without compiled operators gets the common ones from torchvision (``operators``).
- MMPreTrain leaves out its multimodal models beside a ``transformers`` that they fail on.
- ``ogb`` is imported without its thread that asks the network for a newer version.
- mmengine's root registries import a part's toolkit when they are asked for that part.
- With ``--device cpu``, mmengine is told that the CPU is its device, and torch that it has no CUDA.
- A rank gets the variables that its launcher names otherwise (``runtime.distributed``).

For one object, each beside its reason:

- A Runner builds its loaders through our checks (``runtime.loaders``), saves its checkpoints whole
  (``runtime.recovery``), does not smooth a class's metric (``runtime.counts_hook``), and does not
  lay out its config with yapf (``runtime.launch``).
- A dataset's ``LoadImageFromFile`` becomes our ``LoadImage`` (``data.image_loading``).
- A timm backbone's depthwise convolutions get a faster gradient (``features.depthwise``), and
  its layers get adapters (``features.lora``).
- A loop gets a loader of cached features until its run ends (``features.cache_hook``).
- A model is wrapped again once only its last layer trains (``tasks.rcnn.classifier_only``).
- A bbox head gets the start that its loss asks for (``runtime.counts_hook``).

For a while:

- In one thread, a large frozen network's products go to oneDNN (``features.fast``).
- mmengine's scopes, loggers and visualizers are set aside during a call (``runtime.isolation``).
- Through ``replaced``: a backbone, its preprocessor and a loader read the feature cache
  (``features.cached_backbone``), a detector gives what its limits drop while it is validated
  (``tasks.detector.fixed_ap``), and a visualizer draws on our decoder's pixels
  (``runtime.drawing``) and feeds a tracker (``runtime.tracking``). RoIAlign and a ViT's positions
  become traceable, for ONNX (``tasks.detector.tracing``).

Predicting patches nothing: it runs a ``variant`` of the model.
"""

import copy
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.machinery import PathFinder
from typing import Any

import numpy as np

DEVICE_VARIABLE = "REOT_DEVICE"  # tells the processes that a command starts
CPU_VARIABLES = {DEVICE_VARIABLE: "cpu", "CUDA_VISIBLE_DEVICES": ""}


class _NumpyWithFloat:
    float = float

    def __getattr__(self, name: str) -> Any:
        value = getattr(np, name)
        setattr(self, name, value)  # lvis looks names up in its inner loops
        return value


def _give_numpy_float(module: Any) -> None:
    module.np = _NumpyWithFloat()


def skip_multimodal_models(module: Any) -> None:
    """They go on without these names, and then fail as they subclass None."""
    if module.WITH_MULTIMODAL:
        try:
            from transformers.modeling_utils import (  # noqa: F401
                PreTrainedModel,
                apply_chunking_to_forward,
                find_pruneable_heads_and_indices,
                prune_linear_layer,
            )
        except Exception:  # beside an older torch, transformers raises anything
            module.WITH_MULTIMODAL = False


AFTER_IMPORT = {
    "lvis.eval": _give_numpy_float,
    "mmpretrain.utils.dependency": skip_multimodal_models,
}


class _PatchOnImport(MetaPathFinder):
    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name in AFTER_IMPORT else None
        if spec is not None:
            execute = spec.loader.exec_module

            def patched(module: Any) -> None:
                execute(module)
                AFTER_IMPORT[name](module)

            spec.loader.exec_module = patched
        return spec


def patch_on_import() -> None:
    """Importing them now would be slow, load pyplot, and set up the root logger."""
    for name, patch in AFTER_IMPORT.items():
        if module := sys.modules.get(name):
            patch(module)
    sys.meta_path.insert(0, _PatchOnImport())


def force_cpu() -> None:
    """mmengine picks its device as it is imported, and has no setting for that."""
    import mmengine.device.utils
    import torch

    mmengine.device.utils.DEVICE = "cpu"
    # CUDA reads the variable only once, and mmengine's logger would look for this rank's GPU in it.
    torch.cuda.is_available = lambda: False
    os.environ.update(CPU_VARIABLES)


@contextmanager
def cpu_only() -> Iterator[None]:
    """``force_cpu``, for a while."""
    import mmengine.device.utils
    import torch

    earlier = mmengine.device.utils.DEVICE, torch.cuda.is_available
    variables = {name: os.environ[name] for name in CPU_VARIABLES if name in os.environ}
    force_cpu()
    try:
        yield
    finally:
        mmengine.device.utils.DEVICE, torch.cuda.is_available = earlier
        for name in CPU_VARIABLES:
            del os.environ[name]
        os.environ.update(variables)


def import_ogb() -> None:
    """Call it before any import from ``ogb``, which skips the check without ``outdated``."""
    if sys.modules.get("ogb"):
        return
    installed = sys.modules.get("outdated")
    sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("ogb")
    finally:
        del sys.modules["outdated"]
        if installed:
            sys.modules["outdated"] = installed


class _ResolvingDict(dict):
    def __getitem__(self, name: str) -> Any:
        part = super().__getitem__(name)
        return part.resolve_class() if hasattr(part, "resolve_class") else part


def resolve_lazy_parts(registry: Any) -> None:
    """Make ``registry.get`` give a lazy part's real class, and not the function that builds it."""
    if not isinstance(registry.module_dict, _ResolvingDict):
        registry._module_dict = _ResolvingDict(registry.module_dict)


@contextmanager
def replaced(owner: Any, name: str, stand_in: Any) -> Iterator[None]:
    """A method or a setting of one object, for a while."""
    earlier = vars(owner).get(name)
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        delattr(owner, name)
        if earlier is not None:
            setattr(owner, name, earlier)


def variant(module: Any, **changed: Any) -> Any:
    """A twin of a torch module, with its weights but other parts, methods or settings.

    The module itself stays as it is, so other threads can go on using it.
    """
    twin = copy.copy(module)
    twin._modules, twin._parameters = dict(module._modules), dict(module._parameters)
    for name, value in changed.items():
        own = (x for x in (twin._modules, twin._parameters) if name in x)
        next(own, vars(twin))[name] = value
    return twin
