"""A family's part in ``reot export``: its model as a user without this package would run it."""

import os
import pickle
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from reot_mm.errors import BadState
from reot_mm.features.fast import FLOAT32_VARIABLE

from .image_predictor import ImagePredictor

TOLERANCE = 1e-4
START = """
import pathlib, pickle, runpy, sys
sys.modules["reot_mm"] = None
out, config, weights, device, *paths = sys.argv[1:]
if (operators := pathlib.Path(config).with_name("mmcv_operators.py")).exists():
    runpy.run_path(str(operators))
if (decoder := pathlib.Path(config).with_name("decoder.py")).exists():
    paths = list(map(runpy.run_path(str(decoder))["read_image"], paths))
"""
END = """
with open(out, "wb") as file:
    pickle.dump(results, file)
"""


class Exporter(ABC):
    """``stock`` is a copy of the ``trained`` predictor, whose weights it may change.

    Both are on the CPU, since a GPU rounds otherwise than ONNX Runtime does.
    """

    inferencer: str  # code that turns `config`, `weights`, `device` and `paths` into `results`
    onnx_tolerance = TOLERANCE

    def __init__(self, trained: ImagePredictor, stock: ImagePredictor) -> None:
        self.trained, self.stock = trained, stock

    @abstractmethod
    def make_stock(self) -> dict[str, Any]:
        """The settings of the exported config. It fits the weights of ``stock`` to them."""

    @abstractmethod
    def fault(self, folder: Path, paths: list[str]) -> str | None:
        """How the toolkit's inferencer, without this package, differs from the trained model."""

    def check_onnx(self) -> None:
        """Refuse a model that ``write_onnx`` cannot write."""
        return

    @abstractmethod
    def write_onnx(self, folder: Path, paths: list[str]) -> float:
        """Returns the largest error of a score on those images."""

    @abstractmethod
    def answers_agree(self, first: Any, second: Any, rgb: np.ndarray) -> bool:
        """Whether two of its ``predict.py`` models report the same, apart from rounding."""

    def helper_files(self) -> dict[str, str]:
        """The source of each, by name."""
        return {}

    def run_inferencer(self, folder: Path, paths: list[str]) -> Any:
        with tempfile.TemporaryDirectory() as scratch:
            files = [out := Path(scratch, "results"), folder / "config.py", folder / "weights.pth"]
            code = START + self.inferencer + END
            command = [sys.executable, "-c", code, *map(str, files), "cpu", *paths]
            exact = os.environ | {FLOAT32_VARIABLE: "1"}
            done = subprocess.run(
                command, capture_output=True, text=True, errors="replace", env=exact
            )
            if done.returncode:
                cause = done.stderr.strip().rpartition("\n")[2]
                raise BadState(f"The toolkit cannot run the exported model: {cause}")
            return pickle.loads(out.read_bytes())
