"""What every export's ``predict.py`` has. It may use only numpy, Pillow and ONNX Runtime."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from reot_mm.data.decoder import decode
from reot_mm.data.resizing import apply_step
from reot_mm.errors import Refusal


class OnnxModel:
    """Args:
    folder: The export; by default the folder of this file.
    threads: By default one for each core.
    providers: ONNX Runtime's, such as ``["CUDAExecutionProvider"]``.
    """

    def __init__(self, folder: Any = None, threads: int = 0, providers: Any = None) -> None:
        import onnxruntime

        folder = Path(folder or Path(__file__).parent)
        self.settings = json.loads((folder / "model.json").read_bytes())
        self.classes = self.settings["classes"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        providers = providers or ["CPUExecutionProvider"]
        self.sessions = {
            name: onnxruntime.InferenceSession(str(path), options, providers)
            for name in ("model", "namer")
            if (path := folder / f"{name}.onnx").exists() or name == "model"
        }

    def read(self, image: Any) -> np.ndarray:
        """A path, a PIL image or an RGB array, as training saw it."""
        return decode(image, self.settings["preprocessing"]["value_range"])

    def preprocess(self, rgb: np.ndarray) -> np.ndarray:
        """``[1, 3, H, W]``."""
        how = self.settings["preprocessing"]
        for step in how["steps"]:
            rgb = apply_step(rgb, step)
        pixels = rgb if how["channels"] == "RGB" else rgb[..., ::-1]
        mean, std = (np.array(how[key], np.float32)[:, None, None] for key in ("mean", "std"))
        return ((pixels.transpose(2, 0, 1).astype(np.float32, order="C") - mean) / std)[None]

    def predict(self, image: Any) -> list[dict[str, Any]]:
        raise NotImplementedError

    @staticmethod
    def add_flags(parser: argparse.ArgumentParser) -> None:
        """For the options of ``predict``."""

    @classmethod
    def main(cls) -> None:
        parser = argparse.ArgumentParser(description="Prints one line of JSON for each photo.")
        parser.add_argument("photos", nargs="+")
        cls.add_flags(parser)
        options = vars(parser.parse_args())
        photos, model = options.pop("photos"), cls()
        try:
            for photo in photos:
                print(json.dumps(model.predict(photo, **options), default=_run_lengths))
        except Refusal as error:
            sys.exit(str(error))


def _run_lengths(mask: np.ndarray) -> dict[str, Any]:
    """COCO's uncompressed form: column by column, starting with background."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    return {"size": mask.shape, "counts": np.diff([0, *changes, mask.size]).tolist()}
