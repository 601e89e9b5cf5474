"""Gives a finished detector a namer, or fits its namer again."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import MODELS

from reot_mm.checks import tell
from reot_mm.data.counts import distinct_counts, photo_counts
from reot_mm.data.manifest import Manifest
from reot_mm.files import refuse_existing, written_folder
from reot_mm.runtime.checkpoints import (
    load_weights,
    read_checkpoint,
    stored_weights,
    write_checkpoint,
)
from reot_mm.runtime.config_parts import as_list
from reot_mm.runtime.config_source import config_source
from reot_mm.runtime.label_copies import write_run_config
from reot_mm.runtime.launch import build_dataset
from reot_mm.runtime.record import Input, ModelRecord, amend
from reot_mm.runtime.threshold_hook import carried_threshold
from reot_mm.tasks import family_of
from reot_mm.tasks.weights import ClassLayers, class_change, class_notes, untaught_in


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
    cfg.update(work_dir=str(out), load_from=None, resume=False)
    with written_folder(out) as folder:
        fit_namer(cfg, checkpoint, folder / "named.pth")
        write_run_config(folder / "config.py", cfg.to_dict())
    return out / "config.py", out / "named.pth"


def fit_namer(cfg: Config, checkpoint: str, out: Path) -> None:
    """``cfg`` has the namer. Of ``checkpoint``, only the detector is read."""
    family, stored = family_of(cfg), read_checkpoint(checkpoint)
    naming, record = family.naming or family.refuse("A namer"), ModelRecord.of(stored)
    dataset = build_dataset(cfg, cfg.train_dataloader.dataset)
    weights = stored_weights(stored)
    for key in [key for key in weights if key.startswith("namer.")]:
        del weights[key]
    record = replace(record, threshold=carried_threshold(record, checkpoint))
    classes = list(dataset.metainfo.get("classes") or record.classes)
    fitted = {"meta": record.as_meta(stored.get("meta")), "state_dict": weights}
    if (change := class_change(record, classes)).old not in ([], change.new):
        fitted = ClassLayers(family, cfg, classes).moved(weights, record)
        tell(" ".join(class_notes(change)))
    else:
        record.class_order.check(dataset)
    untaught = untaught_in(ModelRecord.of(fitted))
    load_weights(
        model := MODELS.build(copy.deepcopy(cfg.model)), fitted, checkpoint, resizable=("namer.",)
    )
    naming.fit(cfg, model.to(get_device()).eval(), dataset, untaught)

    known: dict[str, Any] = {"classes": classes, "untaught": untaught, "input": Input.of(cfg)}
    known |= {"train_counts": distinct_counts(dataset), "train_photos": photo_counts(dataset)}
    if manifest := Manifest.of(dataset):
        known |= {"data_hash": manifest.hash, "seen": (record.seen or set()) | manifest.contents}
    amend(fitted, **known, config_text=config_source(cfg.to_dict()))
    # Without an optimiser's or an EMA's state, which lack the namer.
    write_checkpoint(out, fitted | {"state_dict": model.cpu().state_dict()})
