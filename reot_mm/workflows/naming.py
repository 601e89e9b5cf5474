"""Gives a finished detector a namer, or fits its namer again."""

import copy
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import MODELS
from mmengine.runner import save_checkpoint

from reot_mm.data.class_order import ClassOrder
from reot_mm.data.counts import photo_counts
from reot_mm.data.manifest import Manifest, packed
from reot_mm.files import refuse_existing, written_whole
from reot_mm.runtime.checkpoints import CHECKPOINT_FORMAT, load_weights, our_entry, read_checkpoint
from reot_mm.runtime.config_parts import as_list
from reot_mm.runtime.data_hook import trained_contents
from reot_mm.runtime.label_copies import write_run_config
from reot_mm.runtime.launch import build_dataset
from reot_mm.tasks import family_of


def add_namer(
    cfg: Config, checkpoint: str, out: Path, settings: dict[str, Any]
) -> tuple[Path, Path]:
    """Writes a config and a checkpoint into the new folder ``out``, and returns them."""
    refuse_existing(out, as_folder=True)
    family = family_of(cfg)
    naming = family.naming or family.refuse("A namer")
    plain, namer = naming.detach(cfg)
    cfg = naming.attach(plain, naming.with_settings(namer, settings))
    imports = [*as_list((cfg.get("custom_imports") or {}).get("imports")), "reot_mm"]
    cfg.custom_imports = {"imports": list(dict.fromkeys(imports))}
    fit_namer(cfg, checkpoint, out / "named.pth")
    write_run_config(out / "config.py", cfg.to_dict())
    return out / "config.py", out / "named.pth"


def fit_namer(cfg: Config, checkpoint: str, out: Path) -> None:
    """``cfg`` has the namer. Of ``checkpoint``, only the detector is read."""
    family, stored = family_of(cfg), read_checkpoint(checkpoint)
    naming, meta = family.naming or family.refuse("A namer"), stored.get("meta", {})
    dataset = build_dataset(cfg, cfg.train_dataloader.dataset)
    ClassOrder.of_checkpoint(meta).check(dataset)
    model = MODELS.build(copy.deepcopy(cfg.model))
    weights = stored.get("state_dict", stored)
    for key in [key for key in weights if key.startswith("namer.")]:
        del weights[key]
    load_weights(model, stored, checkpoint, resizable=("namer.",))
    entry: dict[str, Any] = {"format": CHECKPOINT_FORMAT} | our_entry(meta)
    naming.fit(cfg, model.to(get_device()).eval(), dataset, entry.get("untaught", ()))

    entry["train_photos"] = photo_counts(dataset)  # which classes are rare now
    if manifest := Manifest.of(dataset):
        seen = manifest.contents | (trained_contents(meta) or set())
        entry["data"] = {"hash": manifest.hash, "contents": packed(seen)}
    meta = {"dataset_meta": dataset.metainfo} | meta | {"reot": entry}
    with written_whole(out) as partial:  # without an optimiser's or an EMA's state, which lack it
        save_checkpoint({"meta": meta, "state_dict": model.cpu().state_dict()}, str(partial))
