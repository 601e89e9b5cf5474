"""Pastes rare objects into other training images."""

import copy
from collections import defaultdict
from typing import Any

import cv2
import numpy as np
from mmengine.registry import DATASETS
from pycocotools import mask as rle
from torch.utils.data import Dataset

from reot_mm.checks import check_integer, check_range
from reot_mm.data.annotation_file import as_rle
from reot_mm.data.counts import count_labels
from reot_mm.data.rarity import RARE_UP_TO

PASTES_AN_IMAGE = 3  # few images change, so the feature cache grows little
SCALES = (0.7, 1.3)
TRIES = 20  # to find a place that covers no object


class PastedRareObjects(Dataset):
    """A detection dataset, some of whose images have rare objects pasted in.

    The pasting is the same in every epoch and for every training seed, so a feature cache serves
    it.

    Args:
        dataset: Its pipeline must start by loading the image.
        copies: Of each rare object, scaled and mirrored at random. Without a mask, its box is
            pasted.
        rare_up_to: A class with at most this many objects is rare.
    """

    def __init__(
        self, dataset: Any, copies: int = 5, rare_up_to: int = RARE_UP_TO, seed: int = 0
    ) -> None:
        self.dataset = DATASETS.build(dataset) if isinstance(dataset, dict) else dataset
        self.metainfo = self.dataset.metainfo
        self.pipeline = self.dataset.pipeline
        counts = count_labels(self.dataset)
        rare = [
            (index, instance)
            for index in range(len(self.dataset))
            for instance in self.dataset.get_data_info(index)["instances"]
            if counts[instance["bbox_label"]] <= check_range("rare_up_to", rare_up_to)
            and not instance.get("ignore_flag")
        ] * check_integer("copies", copies, 1)
        rng = np.random.RandomState(check_integer("seed", seed, 0))
        hosts = rng.permutation(len(self.dataset))
        self._pastes: dict[int, list[dict[str, Any]]] = defaultdict(list)
        for place, chosen in enumerate(rng.permutation(len(rare))):
            host = int(hosts[place // PASTES_AN_IMAGE % len(hosts)])
            index, instance = rare[chosen]
            if pasted := self._planned(index, instance, self.get_data_info(host), rng):
                self._pastes[host].append(pasted)

    @property
    def pipeline(self) -> Any:
        return self.dataset.pipeline

    @pipeline.setter
    def pipeline(self, steps: Any) -> None:
        """PipelineSwitchHook sets it too."""
        steps.transforms.insert(1, self._paste)
        self.dataset.pipeline = steps

    def _planned(
        self, index: int, instance: dict[str, Any], host: dict[str, Any], rng: np.random.RandomState
    ) -> dict[str, Any] | None:
        source = self.dataset.get_data_info(index)
        corners = np.round(instance["bbox"]).astype(int).clip(min=0)
        shape = _outline(instance, source)[corners[1] : corners[3], corners[0] : corners[2]]
        room = np.array([host["width"], host["height"]])
        # As large a part of its new image as of its old one.
        scale = rng.uniform(*SCALES) * (room.prod() / (source["width"] * source["height"])) ** 0.5
        size = np.round(scale * np.array(shape.shape[::-1])).astype(int)
        if size.min() < 2 or (size > room).any():
            return None
        taken = np.reshape([each["bbox"] for each in host["instances"]], (-1, 4))
        starts = (rng.randint(room - size + 1) for _ in range(TRIES))
        free = (
            s for s in starts if ((taken[:, :2] >= s + size) | (taken[:, 2:] <= s)).any(1).all()
        )
        if (start := next(free, None)) is None:
            return None
        step, (left, top), (right, bottom) = rng.choice([1, -1]), start, start + size
        mask = np.zeros(room[::-1], np.uint8, order="F")
        mask[top:bottom, left:right] = cv2.resize(shape, size.tolist())[:, ::step]
        encoded = rle.encode(mask)
        return (
            {
                "bbox": [float(each) for each in (left, top, right, bottom)],
                "bbox_label": instance["bbox_label"],
                "ignore_flag": 0,
                # As text: LoadAnnotations ignores an object whose run lengths are bytes.
                "mask": encoded | {"counts": encoded["counts"].decode()},
                "pasted_from": (index, corners.tolist(), int(step)),
            }
            if mask.any()
            else None
        )

    def _paste(self, results: dict[str, Any]) -> dict[str, Any]:
        load = self.dataset.pipeline.transforms[0]
        for instance in results["instances"]:
            if "pasted_from" not in instance:
                continue
            index, (x1, y1, x2, y2), step = instance["pasted_from"]
            left, top, right, bottom = map(int, instance["bbox"])
            cut = load(self.dataset.get_data_info(index))["img"][y1:y2, x1:x2]
            pixels = cv2.resize(cut, (right - left, bottom - top))[:, ::step]
            inside = rle.decode(instance["mask"])[top:bottom, left:right] > 0
            results["img"][top:bottom, left:right][inside] = pixels[inside]
        return results

    def full_init(self) -> None:
        """Wrappers call it; counting has already done it."""

    def get_data_info(self, index: int) -> dict[str, Any]:
        info = self.dataset.get_data_info(index)
        info["instances"] += copy.deepcopy(self._pastes.get(index, []))
        return info

    def get_cat_ids(self, index: int) -> list[int]:
        return [each["bbox_label"] for each in self.get_data_info(index)["instances"]]

    def __getitem__(self, index: int) -> Any:
        # Where the pipeline rejects the image, the dataset knows how to draw another.
        return self.dataset.pipeline(self.get_data_info(index)) or self.dataset[index]

    def __len__(self) -> int:
        return len(self.dataset)


def _outline(instance: dict[str, Any], image: dict[str, Any]) -> np.ndarray:
    """``[H, W]`` of 0 and 1; all 1 for an object without a mask."""
    size = image["height"], image["width"]
    if not instance.get("mask"):
        return np.ones(size, np.uint8)
    return np.ascontiguousarray(rle.decode(as_rle(instance["mask"], *size)))
