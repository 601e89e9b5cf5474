"""CIFAR-10-LT and CIFAR-100-LT, from the official archives. RGB, as the stock sets are."""

import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from mmengine import dist
from mmpretrain.datasets import CIFAR10, CIFAR100
from mmpretrain.datasets.utils import check_md5, extract_archive

from reot_mm.data.subsets import long_tailed_indices
from reot_mm.errors import BadValue


class CIFAR10LT(CIFAR10):
    """The stock dataset, thinned as ``LongTailedSubset`` does it.

    Args:
        imbalance: The largest class over the smallest; 1 keeps every image, as a test set needs.
        **stock: ``data_root``, ``split``, ``download`` and the rest. An archive in ``data_root``
            is unpacked, and needs no download.
    """

    def __init__(
        self, imbalance: float, reverse: bool = False, seed: int = 0, **stock: Any
    ) -> None:
        self.imbalance, self.reverse, self.seed = imbalance, reverse, seed
        super().__init__(**stock)

    def load_data_list(self) -> list[dict[str, Any]]:
        root = Path(self.data_prefix["root"])
        with ExitStack() as stack:
            if dist.is_main_process():
                with suppress(OSError):  # a folder that nobody can write needs no lock
                    root.mkdir(parents=True, exist_ok=True)
                    # Runs that start together would each unpack, or download, over the others.
                    stack.enter_context(FileLock(root / f"{self.base_folder}.lock"))
                self._unpack()
            samples = super().load_data_list()
        labels = np.array([sample["gt_label"] for sample in samples])
        kept = long_tailed_indices(
            labels, len(self.CLASSES), self.imbalance, reverse=self.reverse, seed=self.seed
        )
        return [samples[index] for index in kept]

    def _unpack(self) -> None:
        """The stock class takes a damaged file for a missing one, and would download over it."""
        root = Path(self.data_prefix["root"])
        batches = {
            root / self.base_folder / name: md5 for name, md5 in self.train_list + self.test_list
        }
        unpacked = all(path.exists() for path in batches)
        archive = root / self.filename
        for path, md5 in (batches if unpacked else {archive: self.tgz_md5}).items():
            if path.exists() and not check_md5(str(path), md5):
                raise BadValue(f"{path} is not the official file: its MD5 differs. Delete it.")
        if not unpacked and archive.exists():
            with tempfile.TemporaryDirectory(dir=root) as scratch:  # a kill leaves no half file
                extract_archive(str(archive), scratch)
                (root / self.base_folder).mkdir(exist_ok=True)
                for path in Path(scratch, self.base_folder).iterdir():
                    path.replace(root / self.base_folder / path.name)


class CIFAR100LT(CIFAR10LT, CIFAR100):
    """As ``CIFAR10LT``, on the 100 fine classes."""
