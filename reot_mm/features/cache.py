"""A frozen backbone's output on disk.

``FOLDER/MODEL/IMAGE.npz`` holds one image's feature maps. MODEL is a digest of the backbone's
settings and weights, and IMAGE one of the very tensor that the backbone is given. So nothing has to
be invalidated: other weights, pixels or preprocessing simply look in another place.
"""

import hashlib
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from reot_mm.files import written_whole

# Part of MODEL, so that a release never reads another format's entries. Those of format 1 may have
# been computed in training mode.
FORMAT = 2
CHECKSUM_BYTES = 32
Maps = tuple[Tensor, ...]


class FeatureCache:
    def __init__(
        self, root: Path, backbone: nn.Module, settings: str, weights: dict[str, Tensor]
    ) -> None:
        digest = hashlib.sha256(f"{FORMAT} {settings}".encode())
        for name in sorted(weights):
            digest.update(name.encode() + as_bytes(weights[name]))
        self.folder, self._backbone = root / digest.hexdigest()[:16], backbone
        # The class's own, since the instance's may already lead here.
        self._compute: Callable[[Tensor], Maps] = type(backbone).forward.__get__(backbone)

    def path_of(self, image: Tensor) -> Path:
        digest = hashlib.sha256(str(list(image.shape)).encode())
        digest.update(as_bytes(image))
        return self.folder / f"{digest.hexdigest()[:32]}.npz"

    def features(self, images: Sequence[Tensor]) -> list[Maps]:
        """The maps of each ``[3, H, W]`` image. Those that are missing are computed and stored."""
        paths = list(map(self.path_of, images))
        found = {path: maps for path in paths if (maps := read_arrays(path))}
        missing: dict[torch.Size, dict[Path, Tensor]] = defaultdict(dict)
        for path, image in zip(paths, images, strict=True):
            if path not in found:
                missing[image.shape][path] = image
        for alike in missing.values():
            for path, maps in zip(alike, self.computed(list(alike.values())), strict=True):
                write_arrays(path, maps)
                found[path] = maps
        device = images[0].device
        return [tuple(each.to(device).float() for each in found[path]) for path in paths]

    def computed(self, images: Sequence[Tensor]) -> list[Maps]:
        """As they are stored, so that a run does not depend on who filled the cache."""
        float32 = torch.autocast(images[0].device.type, enabled=False)
        with torch.no_grad(), float32, evaluating(self._backbone):
            levels = self._compute(torch.stack(list(images)).float())
        return [tuple(map(_compact, maps)) for maps in zip(*levels, strict=True)]

    def batch_features(self, batch: Tensor, shapes: Sequence[Sequence[int] | None]) -> Maps:
        """Each image is cut to its own shape, so that its entry does not depend on its batch."""
        images = own_parts(batch, shapes)
        return tuple(map(_stacked, zip(*self.features(images), strict=True)))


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
    with written_whole(path, durable=False) as partial:
        partial.write_bytes(buffer.getvalue() + hashlib.sha256(buffer.getvalue()).digest())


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
