"""Serves a frozen backbone's output from the feature cache, and fills that before it is needed."""

import random
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner
from torch import Tensor
from torch.utils.data import DataLoader

from reot_mm.data.feature_cache import FeatureCache, own_parts
from reot_mm.errors import BadValue, FileFault
from reot_mm.files import remove_abandoned

from .checkpoints import unwrapped
from .recovery import random_state_kept

MAX_VIEWS = 2  # of one image: itself and its mirror image
PROBED_SAMPLES, DRAWS = 3, 12
PIXELS_AT_ONCE = 2**18
SECONDS_BETWEEN_LOGS = 30
ABANDONED_AFTER = 3600  # seconds; a younger partial file may be another run's


@HOOKS.register_module()
class FeatureCacheHook(Hook):
    """Runs a frozen backbone once for each image, and keeps its output on disk.

    The model and its checkpoints stay as they are, and predict from pixels without this hook.

    Args:
        folder: Shared by every run that names it. It can be deleted whenever no run uses it.
    """

    priority = "LOW"  # after the checks of the other hooks, since filling takes long

    def __init__(self, folder: str = "work_dirs/feature_cache") -> None:
        self.folder = Path(folder)
        self._shapes: list[Sequence[int] | None] = []
        self._filled: set[tuple[Path, int]] = set()
        self._model: Any = None

    def before_train(self, runner: Runner) -> None:
        self._attach(runner)
        self._check_frozen()
        loaders = [runner.train_dataloader]
        self._fill(runner, loaders + ([runner.val_dataloader] if runner.val_loop else []))

    def before_val_epoch(self, runner: Runner) -> None:
        self._attach(runner)  # again, since other weights may have been loaded
        self._fill(runner, [runner.val_dataloader])

    def before_test_epoch(self, runner: Runner) -> None:
        if "module" not in runner.cfg.model:  # test-time augmentation makes other pixels
            self._attach(runner)
            self._fill(runner, [runner.test_dataloader])

    def after_run(self, runner: Runner) -> None:
        """The model that the Runner returns predicts from pixels."""
        if self._model is not None:
            self._watching.remove()
            del self._model.backbone.forward
            self._model = None

    def _attach(self, runner: Runner) -> None:
        self.after_run(runner)
        model = self._model = unwrapped(runner.model)
        settings = repr(sorted(runner.cfg.model.backbone.to_dict().items()))
        cache = self._cache = FeatureCache(self.folder, model.backbone, settings)
        self._watching = model.data_preprocessor.register_forward_hook(self._note_shapes)
        model.backbone.forward = lambda batch: cache.batch_features(batch, self._shapes)

    def _note_shapes(self, preprocessor: Any, inputs: Any, data: dict[str, Any]) -> None:
        samples = data.get("data_samples") or [{}] * len(data["inputs"])
        self._shapes = [sample.get("pad_shape") for sample in samples]

    def _check_frozen(self) -> None:
        backbone = self._model.train().backbone
        changing = any(
            each.training and getattr(each, "track_running_stats", False)
            for each in backbone.modules()
        )
        if changing or any(weight.requires_grad for weight in backbone.parameters()):
            raise BadValue(
                "FeatureCacheHook needs a frozen backbone, and this one trains. Freeze it, or set "
                "default_hooks.feature_cache=None."
            )
        if getattr(self._model.data_preprocessor, "batch_augments", None):
            raise BadValue(
                "FeatureCacheHook cannot serve batch augmentations, which make new pixels at "
                "every step. Remove them, or set default_hooks.feature_cache=None."
            )

    def _image(self, loader: DataLoader, index: int) -> Tensor:
        data = self._model.data_preprocessor(loader.collate_fn([loader.dataset[index]]), False)
        return own_parts(data["inputs"], self._shapes)[0]

    def _views(self, loader: DataLoader, indices: range) -> int:
        probed = indices[:: max(1, len(indices) // PROBED_SAMPLES)]
        draws = (
            {self._cache.path_of(self._image(loader, i)) for _ in range(DRAWS)} for i in probed
        )
        if (views := max(map(len, draws), default=1)) > MAX_VIEWS:
            raise BadValue(
                "The pipeline makes other pixels at every epoch, so FeatureCacheHook would fill "
                "the disk and save no time. Keep no random step but a flip, or set "
                "default_hooks.feature_cache=None."
            )
        return views

    @random_state_kept()
    def _fill(self, runner: Runner, loaders: list[DataLoader]) -> None:
        missing: dict[Path, tuple[DataLoader, int]] = {}
        pixels = 0  # with the views that training will add as it draws them
        for loader in loaders:
            if (self._cache.folder, id(loader)) in self._filled:
                continue
            self._filled.add((self._cache.folder, id(loader)))
            indices = range(runner.rank, len(loader.dataset), runner.world_size)  # type: ignore[arg-type]
            views = self._views(loader, indices)
            for index in indices:
                path = self._cache.path_of(image := self._image(loader, index))
                if path not in missing and not path.exists():
                    missing[path] = loader, index
                    pixels += views * runner.world_size * image[0].numel()
        if missing:
            self._compute(runner, missing, pixels)

    def _compute(
        self, runner: Runner, missing: dict[Path, tuple[DataLoader, int]], pixels: int
    ) -> None:
        example = self._image(*next(iter(missing.values())))
        entry = sum(
            each.numel() * each.element_size() for each in self._cache.computed([example])[0]
        )
        task = self._announce(runner, len(missing), entry * pixels / example[0].numel())
        # In an order of its own, so that two runs at once share the work.
        paths = random.SystemRandom().sample(list(missing), len(missing))
        step = max(1, PIXELS_AT_ONCE // example[0].numel())
        started = logged = time.monotonic()
        for done in range(0, len(paths), step):
            if wanted := [path for path in paths[done : done + step] if not path.exists()]:
                self._cache.features([self._image(*missing[path]) for path in wanted])
            runner.call_hook("on_preparing", task=task, share=done / len(paths))
            if done and time.monotonic() - logged > SECONDS_BETWEEN_LOGS:
                logged = time.monotonic()
                left = (logged - started) * (len(paths) / done - 1) / 60
                runner.logger.info(f"Cached {done} of {len(paths)} images; {left:.0f} min left.")

    def _announce(self, runner: Runner, images: int, size: float) -> str:
        folder = self._cache.folder
        folder.mkdir(parents=True, exist_ok=True)
        remove_abandoned(folder, ABANDONED_AFTER)
        needed = f"about {size / 1e9:.1f} GB" if size > 1e8 else f"about {size / 1e6:.1f} MB"
        if size > (free := shutil.disk_usage(folder).free):
            raise FileFault(
                f"The feature cache needs {needed}, and {self.folder} has {free / 1e9:.1f} GB "
                "free. Set default_hooks.feature_cache.folder to another disk, or "
                "default_hooks.feature_cache=None."
            )
        task = f"Caching the backbone's output for {images} images: {needed} in {self.folder}"
        runner.logger.info(task)
        return task
