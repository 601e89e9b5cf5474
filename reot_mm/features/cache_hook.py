"""Serves a frozen backbone's output from the feature cache, and fills that before it is needed."""

from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import IterBasedTrainLoop, Runner
from torch.utils.data import DataLoader

from reot_mm.errors import BadValue
from reot_mm.runtime.config_parts import parts_of, type_name

from .cache import DEFAULT_FOLDER
from .cached_backbone import CachedBackbone


def cache_folder(cfg: Config) -> Path:
    """That of the config's hook which fits prototypes, or else of ``FeatureCacheHook``."""
    hooks = list(parts_of([cfg.get("default_hooks"), cfg.get("custom_hooks")]))
    kinds = ("FitNamerHook", "HeadStartHook", "FeatureCacheHook")
    named = (each.get("folder") for kind in kinds for each in hooks if type_name(each) == kind)
    return Path(next(filter(None, named), DEFAULT_FOLDER))


@HOOKS.register_module()
class FeatureCacheHook(Hook):
    """Runs a frozen backbone once for each image, and keeps its output on disk.

    The model and its checkpoints stay as they are, and predict from pixels without this hook. A
    classifier without random augmentation keeps its features in memory, and loads no image.

    Args:
        folder: Shared by every run that names it. It can be deleted whenever no run uses it.
    """

    priority = "LOW"  # after the checks of the other hooks, since filling takes long

    def __init__(self, folder: str = DEFAULT_FOLDER) -> None:
        self.folder = Path(folder)
        self._backbone: CachedBackbone | None = None
        self._own_loaders: dict[Any, DataLoader] = {}  # by loop
        self._served: dict[tuple[Path, str], DataLoader] = {}  # by weights and split

    def before_train(self, runner: Runner) -> None:
        self._serve(runner, ["train", "val"] if runner.val_loop else ["train"])

    def before_val_epoch(self, runner: Runner) -> None:
        self._serve(runner, ["val"])  # again, since other weights may have been loaded

    def before_test_epoch(self, runner: Runner) -> None:
        if "module" not in runner.cfg.model:  # test-time augmentation makes other pixels
            self._serve(runner, ["test"])

    def after_run(self, runner: Runner) -> None:
        """The model that the Runner returns predicts from pixels."""
        if self._backbone is not None:
            self._backbone.detach()
            self._backbone = None
        for loop, loader in self._own_loaders.items():
            loop.dataloader = loader

    def _serve(self, runner: Runner, splits: list[str]) -> None:
        if self._backbone is not None:
            self._backbone.detach()
        backbone = self._backbone = CachedBackbone(runner, self.folder)
        if "train" in splits:
            _check_frozen(backbone.model)
        from_disk = []
        for split in splits:
            loop, key = getattr(runner, f"{split}_loop"), (backbone.cache.folder, split)
            loader = self._own_loaders.setdefault(loop, loop.dataloader)
            if key not in self._served:
                settings = runner.cfg.get(f"{split}_dataloader")
                # An iteration loop holds on to the loader that it was built with.
                swappable = isinstance(settings, dict) and not isinstance(loop, IterBasedTrainLoop)
                swappable &= split == "train" or not _draws_inputs(runner)
                if swappable and (features := backbone.in_memory(loader.dataset, settings)):
                    loader = DataLoader(
                        features, batch_sampler=loader.batch_sampler, collate_fn=features.batch
                    )
                else:
                    from_disk.append(loader.dataset)
                self._served[key] = loader
            loop.dataloader = self._served[key]
        for loop, loader in self._own_loaders.items():
            if loop.dataloader is loader:
                backbone.read_while_loading(loader)
        backbone.fill(from_disk)


def _draws_inputs(runner: Runner) -> bool:
    named = (hook for hook in runner.hooks if type(hook).__name__ == "VisualizationHook")
    return any(getattr(hook, "enable", False) for hook in named)


def _check_frozen(model: Any) -> None:
    backbone = model.train().backbone
    changing = any(
        each.training and getattr(each, "track_running_stats", False) for each in backbone.modules()
    )
    if changing or any(weight.requires_grad for weight in backbone.parameters()):
        raise BadValue(
            "FeatureCacheHook needs a frozen backbone, and this one trains. Freeze it, or set "
            "default_hooks.feature_cache=None."
        )
    if getattr(model.data_preprocessor, "batch_augments", None):
        raise BadValue(
            "FeatureCacheHook cannot serve batch augmentations, which make new pixels at "
            "every step. Remove them, or set default_hooks.feature_cache=None."
        )
