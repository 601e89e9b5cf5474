"""The demo's config, pointed at a folder of digit scenes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from reot_mm.runtime.configs import SHIPPED, load_config


def digits_config(folder: Path, categories: Sequence[dict[str, Any]]) -> Config:
    """A small Mask R-CNN with the stock cross-entropy."""
    root = folder.resolve()
    # In a file, since mmengine takes seconds to format a config that holds a long list.
    names = root / "classes.txt"
    names.write_text("".join(f"{category['name']}\n" for category in categories))
    dataset = {"data_root": str(root), "metainfo": {"classes": str(names)}}
    return load_config(
        SHIPPED / "_base_/mask-rcnn_tiny_digits.py",
        {
            "model.roi_head.bbox_head.num_classes": len(categories),
            "model.roi_head.mask_head.num_classes": len(categories),
            "train_dataloader.dataset": dataset,
            "val_dataloader.dataset": dataset,
            "val_evaluator.ann_file": str(root / "val.json"),
        },
    )
