"""Downloads CIFAR, and writes its long-tailed version as {train,test}/CLASS/N.png.

python -m benchmarks.classifiers.cifar_folders 10    # or 100; writes data/cifar10_lt100
"""

import sys
import tempfile
from pathlib import Path

from PIL import Image

from reot_mm.tasks.classifier.cifar import CIFAR10LT, CIFAR100LT

IMBALANCE = 100


def main(classes: int, root: Path = Path("data")) -> None:
    kind, out = {10: CIFAR10LT, 100: CIFAR100LT}[classes], root / f"cifar{classes}_lt{IMBALANCE}"
    if out.exists():
        return
    root.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root) as scratch:  # half a set would pass for a whole one
        for split, imbalance in (("train", IMBALANCE), ("test", 1)):
            dataset = kind(imbalance, split=split, data_root=str(root / f"cifar{classes}"))
            for index in range(len(dataset)):
                sample = dataset.get_data_info(index)
                folder = Path(scratch, out.name, split, dataset.CLASSES[sample["gt_label"]])
                folder.mkdir(parents=True, exist_ok=True)
                Image.fromarray(sample["img"]).save(folder / f"{index}.png")
        Path(scratch, out.name).rename(out)


if __name__ == "__main__":
    main(int(sys.argv[1]))
