"""A frozen backbone's output on disk.

``FOLDER/MODEL/IMAGE.npz`` holds one image's feature maps. MODEL is a digest of the backbone's
settings and weights, with those of the preprocessing, and IMAGE one of the pixels that the loader
gives. So nothing has to be invalidated: other weights or pixels simply look in another place.
"""

import hashlib
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reot_mm.core.losses import without_autocast
from reot_mm.files import written_whole

from .fast import rounding_of

# Part of MODEL, so that a release never reads another format's entries. Those of format 1 may have
# been computed in training mode.
FORMAT = 2
CHECKSUM_BYTES = 32
DEFAULT_FOLDER = "work_dirs/feature_cache"
Maps = tuple[Tensor, ...]


class Entry(NamedTuple):
    path: Path
    maps: Maps | None  # None if it is missing


class FeatureCache:
    def __init__(
        self, root: Path, backbone: nn.Module, settings: str, weights: dict[str, Tensor]
    ) -> None:
        self.folder = root / weights_digest(f"{FORMAT} {settings}{rounding_of(backbone)}", weights)
        self._backbone = backbone
        # The class's own, since the instance's may already lead here.
        self._compute: Callable[[Tensor], Maps] = type(backbone).forward.__get__(backbone)

    def path_of(self, pixels: Tensor) -> Path:
        return _path_of(self.folder, pixels)

    def features(self, images: Sequence[Tensor], entries: Sequence[Entry] = ()) -> list[Maps]:
        """The maps of each ``[3, H, W]`` image. Those that are missing are computed and stored.

        Args:
            entries: Of the pixels that the images were made from, if not of the images themselves.
        """
        entries = entries or look_up(self.folder, images)
        found = {path: tuple(maps) for path, maps in entries if maps}
        missing: dict[torch.Size, dict[Path, Tensor]] = defaultdict(dict)
        for (path, _), image in zip(entries, images, strict=True):
            if path not in found:
                missing[image.shape][path] = image
        for alike in missing.values():
            for path, maps in zip(alike, self.computed(list(alike.values())), strict=True):
                write_arrays(path, maps)
                found[path] = maps
        device = images[0].device
        return [
            tuple(
                each.to(device, non_blocking=device.type == "cuda").float() for each in found[path]
            )
            for path, _ in entries
        ]

    def computed(self, images: Sequence[Tensor]) -> list[Maps]:
        """As they are stored, so that a run does not depend on who filled the cache."""
        float32 = without_autocast(images[0].device)
        with torch.no_grad(), float32, evaluating(self._backbone):
            levels = self._compute(torch.stack(list(images)).float())
        return [tuple(map(_compact, maps)) for maps in zip(*levels, strict=True)]


def weights_digest(settings: str, weights: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(settings.encode())
    for name in sorted(weights):
        digest.update(name.encode() + as_bytes(weights[name]))
    return digest.hexdigest()[:16]


def _path_of(folder: Path, pixels: Tensor) -> Path:
    digest = hashlib.sha256(str(list(pixels.shape)).encode())
    digest.update(pixels.numpy().tobytes() if pixels.dtype == torch.uint8 else as_bytes(pixels))
    return folder / f"{digest.hexdigest()[:32]}.npz"


def look_up(folder: Path, images: Sequence[Tensor]) -> list[Entry]:
    return [Entry(path := _path_of(folder, each), read_arrays(path)) for each in images]


def collate_with_entries(collate: Callable, folder: Path, samples: list[Any]) -> Any:
    """So that a loader's workers hash and read, while the model is at the step before."""
    batch = collate(samples)
    return batch | {"entries": look_up(folder, batch["inputs"])} if samples else batch


def batched(maps: Sequence[Maps]) -> Maps:
    return tuple(map(_stacked, zip(*maps, strict=True)))


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """In training mode, BatchNorm and dropout would make an entry depend on its batch."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def own_parts(batch: Tensor, shapes: Sequence[Sequence[int] | None]) -> list[Tensor]:
    """Each image is cut to its own shape, so that its entry does not depend on its batch."""
    return [
        image[:, : shape[0], : shape[1]] if shape else image
        for image, shape in zip(batch, shapes, strict=True)
    ]


def as_bytes(tensor: Tensor) -> bytes:
    return tensor.detach().float().cpu().numpy().tobytes()


def _compact(features: Tensor) -> Tensor:
    halved = features.half()
    return (halved if halved.isfinite().all() else features).cpu().contiguous()


def write_arrays(path: Path, tensors: Maps) -> None:
    """An ``.npz`` file, then its checksum: a zip's own checksums leave out its directory."""
    np.savez(buffer := io.BytesIO(), *(each.numpy() for each in tensors))
    try:
        with written_whole(path, durable=False) as partial:
            partial.write_bytes(buffer.getvalue() + hashlib.sha256(buffer.getvalue()).digest())
    except PermissionError:
        if not path.exists():  # or another run has written it, and on Windows holds it open
            raise


def read_arrays(path: Path) -> Maps | None:
    """None if the file is missing or damaged."""
    try:
        contents = path.read_bytes()
    except FileNotFoundError:
        return None
    arrays, checksum = contents[:-CHECKSUM_BYTES], contents[-CHECKSUM_BYTES:]
    if hashlib.sha256(arrays).digest() != checksum:
        return None
    with np.load(io.BytesIO(arrays)) as stored:
        return tuple(torch.from_numpy(stored[name]) for name in stored.files)


def _stacked(maps: Sequence[Tensor]) -> Tensor:
    if len({each.shape for each in maps}) > 1:
        height, width = (max(each.shape[axis] for each in maps) for axis in (1, 2))
        maps = [F.pad(each, (0, width - each.shape[2], 0, height - each.shape[1])) for each in maps]
    return torch.stack(list(maps))
