"""Puts the feature cache in a backbone's place, and fills it."""

import os
import random
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from mmengine.runner import Runner
from torch import Tensor
from torch.utils.data import Dataset

from reot_mm.checks import SECONDS_BETWEEN_LOGS
from reot_mm.data.memory import collector_paused
from reot_mm.data.samples import samples_of_images
from reot_mm.errors import BadValue, FileFault
from reot_mm.files import remove_abandoned
from reot_mm.patches import replaced
from reot_mm.runtime.checkpoints import unwrapped
from reot_mm.runtime.config_parts import parts_of
from reot_mm.runtime.recovery import random_state, random_state_kept

from .cache import Entry, FeatureCache, Maps, batched, collate_with_entries, look_up, own_parts
from .lora import merged

MAX_VIEWS = 2  # of one image: itself and its mirror image
PROBED_SAMPLES, DRAWS = 3, 12
PIXELS_AT_ONCE = 2**18
ABANDONED_AFTER = 3600  # seconds; a younger partial file may be another run's


class FeatureSet(Dataset):
    """Stands in for ``dataset``, with ``[N, D]`` features in place of its images."""

    def __init__(self, dataset: Any, vectors: Tensor, samples: list[Any]) -> None:
        self.dataset, self.vectors, self.samples = dataset, vectors, samples
        self.metainfo, self.get_data_info = dataset.metainfo, dataset.get_data_info

    def __getitem__(self, index: int) -> int:
        return index

    def batch(self, indices: list[int]) -> dict[str, Any]:
        samples = [self.samples[index] for index in indices]
        return {"inputs": self.vectors[indices], "data_samples": samples}

    def __len__(self) -> int:
        return len(self.samples)


class CachedBackbone:
    """From now until ``detach``, the Runner's model reads the cache, or takes features as input."""

    def __init__(self, runner: Runner, folder: Path) -> None:
        self.runner, self.folder, self.model = runner, folder, unwrapped(runner.model)
        self._shapes: list[Sequence[int] | None] = []
        self._entries: Sequence[Entry] = ()
        backbone, settings = self.model.backbone, runner.cfg.model.backbone.to_dict()
        settings.pop("adapters", None)  # they count through the weights
        for place, owner in (("outer", runner.cfg), ("inner", runner.cfg.model)):
            preprocessing = dict(owner.get("data_preprocessor") or {}) | {"num_classes": None}
            settings[f"{place} preprocessing"] = sorted(preprocessing.items())
        weights = merged(backbone.state_dict())
        self.cache = FeatureCache(folder, backbone, repr(sorted(settings.items())), weights)
        self._preprocess = self.model.data_preprocessor.forward
        self._patches = ExitStack()
        self._patches.enter_context(
            replaced(self.model.data_preprocessor, "forward", self._prepared)
        )
        self._patches.enter_context(replaced(backbone, "forward", self._features))

    def detach(self) -> None:
        self._patches.close()

    def _prepared(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        if getattr(data["inputs"], "ndim", None) == 2:
            return data
        # From the loader's own pixels, so that none come back from a GPU.
        self._entries = data.get("entries") or ()
        # A worker that outlives a change of weights still looks in the old folder.
        if not self._entries or self._entries[0].path.parent != self.cache.folder:
            self._entries = look_up(self.cache.folder, data["inputs"])
        data = self._preprocess({key: data[key] for key in data if key != "entries"}, training)
        samples = data.get("data_samples") or [{}] * len(data["inputs"])
        self._shapes = [sample.get("pad_shape") for sample in samples]
        return data

    def _features(self, batch: Tensor) -> tuple[Tensor, ...]:
        if batch.ndim == 2:
            return (batch,)
        return batched(self.cache.features(own_parts(batch, self._shapes), self._entries))

    def read_while_loading(self, loader: Any) -> None:
        collate = partial(collate_with_entries, loader.collate_fn, self.cache.folder)
        self._patches.enter_context(replaced(loader, "collate_fn", collate))

    def _image(self, dataset: Any, index: int) -> Tensor:
        data = {key: [value] for key, value in dataset[index].items()}
        return own_parts(self._prepared(data)["inputs"], self._shapes)[0]

    def _maps(self, samples: Sequence[tuple[Any, int]]) -> list[Maps]:
        images, entries = zip(*((self._image(*x), *self._entries) for x in samples), strict=True)
        return self.cache.features(images, entries)

    @random_state_kept()
    def fill(self, datasets: list[Any]) -> None:
        missing: dict[Path, tuple[Any, int]] = {}
        pixels = 0  # with the views that training will add as it draws them
        for dataset in datasets:
            indices = range(self.runner.rank, len(dataset), self.runner.world_size)
            views = self._views(dataset, indices)
            for index in indices:
                path = self.cache.path_of(image := dataset[index]["inputs"])
                if path not in missing and not path.exists():
                    missing[path] = dataset, index
                    pixels += views * self.runner.world_size * image[0].numel()
        for paths in self._in_steps(missing, pixels):
            if wanted := [path for path in paths if not path.exists()]:
                self._maps([missing[path] for path in wanted])

    def _views(self, dataset: Any, indices: range) -> int:
        draws = (
            {self.cache.path_of(dataset[index]["inputs"]) for _ in range(DRAWS)}
            for index in _probed(indices)
        )
        if (views := max(map(len, draws), default=1)) > MAX_VIEWS:
            raise BadValue(
                "The pipeline makes other pixels at every epoch, so FeatureCacheHook would fill "
                "the disk and save no time. Keep no random step but a flip, or set "
                "default_hooks.feature_cache=None."
            )
        return views

    @random_state_kept()
    @collector_paused()
    def in_memory(self, dataset: Any, settings: dict[str, Any]) -> FeatureSet | None:
        """None unless each sample is one label and one vector, which no random step changes."""
        pipelines = {repr(part["pipeline"]) for part in parts_of(settings) if "pipeline" in part}
        if len(pipelines) > 1 or not self._has_fixed_vectors(dataset):
            return None
        infos = [dataset.get_data_info(index) for index in range(len(dataset))]
        vectors = self._embedded(dataset, settings, infos)
        if vectors is None and (vectors := self._from_pixels(dataset)) is None:
            return None
        device, kind = self.model.data_preprocessor.device, type(dataset[0]["data_samples"])
        labels = torch.tensor([[info["gt_label"]] for info in infos], device=device)
        samples = [kind(gt_label=label) for label in labels]
        for sample, info in zip(samples, infos, strict=True):
            if "img_path" in info:
                sample.set_field(info["img_path"], "img_path", field_type="metainfo")
        return FeatureSet(dataset, vectors.float().to(device), samples)

    def _has_fixed_vectors(self, dataset: Any) -> bool:
        before = random_state()
        for index in _probed(range(len(dataset))):
            info = dataset.get_data_info(index)
            label, sample = info.get("gt_label"), dataset[index].get("data_samples", {})
            if not (
                isinstance(label, Integral)
                and ("img" in info or os.path.isfile(info.get("img_path", "")))
                and sample.get("gt_label") == label
            ):
                return False
        one_hot = getattr(self.model.data_preprocessor, "to_onehot", False)
        return random_state() == before and not one_hot

    def _embedded(self, dataset: Any, settings: Any, infos: list[dict[str, Any]]) -> Tensor | None:
        """By the files, without decoding them; None unless the encoder's own steps are the same."""
        encoder, preprocessor = self.model.backbone, self.model.data_preprocessor
        (_, *steps), *_ = (part["pipeline"] for part in parts_of(settings) if "pipeline" in part)
        if not (
            steps == getattr(encoder, "own_steps", None)
            and preprocessor.to_rgb
            and not (preprocessor._enable_normalize or "img" in infos[0])
        ):
            return None
        from .embedding import Embedder
        from .recogniser import embedded_by_all

        return embedded_by_all(Embedder(encoder, self.folder), samples_of_images(dataset, infos))

    def _from_pixels(self, dataset: Any) -> Tensor | None:
        if [each.ndim for each in self._maps([(dataset, 0)])[0]] != [1]:
            return None
        self.fill([dataset])
        return torch.stack([self._maps([(dataset, x)])[0][0].cpu() for x in range(len(dataset))])

    def _in_steps(self, missing: dict[Any, tuple[Any, int]], pixels: int) -> Iterator[list]:
        """The keys, a batch at a time, with progress."""
        if not missing:
            return
        example = self._image(*next(iter(missing.values())))
        entry = sum(x.numel() * x.element_size() for x in self.cache.computed([example])[0])
        task = self._announce(len(missing), entry * pixels / example[0].numel())
        # In an order of its own, so that two runs at once share the work.
        keys = random.SystemRandom().sample(list(missing), len(missing))
        step = max(1, PIXELS_AT_ONCE // example[0].numel())
        started = logged = time.monotonic()
        for done in range(0, len(keys), step):
            yield keys[done : done + step]
            self.runner.call_hook("on_preparing", task=task, share=done / len(keys))
            if done and time.monotonic() - logged > SECONDS_BETWEEN_LOGS:
                logged = time.monotonic()
                left = (logged - started) * (len(keys) / done - 1) / 60
                self.runner.logger.info(
                    f"Cached {done} of {len(keys)} images; {left:.0f} min left."
                )

    def _announce(self, images: int, size: float) -> str:
        folder = self.cache.folder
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
        self.runner.logger.info(task)
        return task


def _probed(indices: Sequence[int]) -> Sequence[int]:
    return indices[:: max(1, len(indices) // PROBED_SAMPLES)]
