"""The frozen features of labelled images or objects, read once and then kept by file."""

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from mmengine.device import get_device
from PIL import Image
from torch import Tensor

from reot_mm.data.crops import square_crops
from reot_mm.data.decoder import file_bytes
from reot_mm.data.image_loading import LoadImage
from reot_mm.data.samples import Labelled
from reot_mm.data.scan import Progress
from reot_mm.data.survey import Scan

from .cache import FeatureCache
from .crop_reader import CROPS_AT_ONCE, CropReader
from .table import FeatureTable

ROWS_A_FILE = 4096  # so that a run which is stopped keeps most of its work


def crop_cache(reader: CropReader, folder: Path) -> FeatureCache:
    return FeatureCache(folder, reader, "crops", reader.state_dict())


@torch.no_grad()
def described(
    samples: Sequence[Labelled],
    scan: Scan,
    backbones: Sequence[str],
    side: int,
    folder: Path,
    progress: Progress,
) -> Tensor:
    """``[N, D]``. An object's crop is the namer's, so either finds what the other has read."""
    reader = CropReader(backbones)
    reader.load_pretrained()
    cache = crop_cache(reader.to(get_device()).eval(), folder)
    table = FeatureTable(cache.folder / _key("labelled", side, scan.value_range).hex()[:16])
    keys = [_key(scan.digests[each.path], each.box, each.size) for each in samples]
    missing = {key: each for key, each in zip(keys, samples, strict=True) if key not in table.rows}
    crops = _crops(missing.values(), LoadImage(scan.value_range), side)
    found: dict[bytes, Tensor] = {}
    waiting = list(missing)
    starts = range(0, len(waiting), CROPS_AT_ONCE)
    for start in progress(starts, len(starts)):
        some = waiting[start : start + CROPS_AT_ONCE]
        batch = list(itertools.islice(crops, len(some)))
        vectors = cache.features(batch) if samples[0].box else cache.computed(batch)
        found |= {key: x.half().cpu() for key, (x,) in zip(some, vectors, strict=True)}
        if len(found) >= ROWS_A_FILE or start == starts[-1]:
            table.add(found)
            found = {}
    return torch.stack([table.rows[key].half() for key in keys])


def _key(*parts: object) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def _crops(samples: Iterable[Labelled], load: LoadImage, side: int) -> Iterable[Tensor]:
    for (path, size), own in itertools.groupby(samples, lambda each: (each.path, each.size)):
        rgb = load.pixels(file_bytes(path), size, path)[..., ::-1]
        for each in own:
            if each.box:
                left, top, width, height = each.box
                corners = np.array([[left, top, left + width, top + height]], np.float32)
                yield torch.from_numpy(square_crops(rgb, corners, side)[0])
            else:
                yield _whole(rgb, side)


def _whole(rgb: np.ndarray, side: int) -> Tensor:
    """Stretched as for a classifier, with its middle in the place of a box."""
    crop = np.zeros((4, side, side), np.float32)
    scaled = Image.fromarray(rgb).resize((side, side), Image.Resampling.BICUBIC)
    crop[:3] = np.asarray(scaled).transpose(2, 0, 1)
    crop[3, side // 4 : -side // 4, side // 4 : -side // 4] = 1
    return torch.from_numpy(crop)
