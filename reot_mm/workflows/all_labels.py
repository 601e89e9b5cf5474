"""Trains a validated model's config again, on its validation labels too."""

import copy
import shutil
from pathlib import Path

from mmengine.config import Config

from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadValue
from reot_mm.runtime.checkpoints import read_checkpoint, write_checkpoint
from reot_mm.runtime.config_parts import type_name
from reot_mm.runtime.configs import with_test_set
from reot_mm.runtime.launch import FIRST_START, build_dataset
from reot_mm.runtime.record import Threshold, amend
from reot_mm.runtime.run_folder import VALIDATED, move_run
from reot_mm.runtime.threshold_hook import scoring_digest
from reot_mm.tasks import family_of
from reot_mm.tasks.image_recipes import fit_last_batch, inside_repeats

UNDER_WAY = "all_labels"  # the folder of the second training, until it has finished


def on_all_labels(cfg: Config) -> Config:
    """It does not validate. A test set of its own stays out, so that it can still be scored."""
    if not (cfg.get("val_dataloader") and cfg.get("val_cfg") is not None):
        raise BadValue(
            "--all-labels validates, and then trains on the validation set too. This run has "
            "none, or has trained on it already. Leave out --all-labels or --no-validate."
        )
    cfg = with_test_set(cfg)
    if cfg.get("resume"):  # it starts where the validated model started
        cfg.load_from, cfg.resume = cfg.pop(FIRST_START, None), False
    loader, more = inside_repeats(cfg.train_dataloader), copy.deepcopy(cfg.val_dataloader.dataset)
    own = source_datasets(loader.dataset)[0]
    for source in source_datasets(more):
        if type_name(source) == "ReferencesAndQueries":
            raise BadValue("--all-labels cannot train on a kNN validation set. Leave it out.")
        source.pop("test_mode", None)
        source.update({key: own[key] for key in ("pipeline", "filter_cfg") if key in own})
    loader.dataset = {"type": "reot_mm.JoinedDatasets", "datasets": [loader.dataset, more]}
    fit_last_batch(cfg.train_dataloader, len(build_dataset(cfg, cfg.train_dataloader.dataset)))
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    cfg.work_dir = str(Path(cfg.work_dir, UNDER_WAY))
    return cfg


def keep_threshold(cfg: Config, checkpoint: Path, value: float) -> None:
    """As the model's own, so that scoring it on what it has now seen chooses no other."""
    family = family_of(cfg)
    model = (family.predictor or family.refuse("A threshold"))(family, cfg, str(checkpoint)).model
    stored = read_checkpoint(str(checkpoint))
    amend(stored, threshold=Threshold(value, scoring_digest(model)))
    write_checkpoint(checkpoint, stored)


def put_in_place(config: Path) -> None:
    """The folder's model becomes the new one, and the validated one moves below it."""
    folder = config.parent
    move_run(config, folder / VALIDATED)
    move_run(folder / UNDER_WAY / config.name, folder)
    shutil.rmtree(folder / UNDER_WAY / "labels", ignore_errors=True)
    for log in (folder / UNDER_WAY).iterdir():
        log.rename(folder / f"{UNDER_WAY}-{log.name}")
    (folder / UNDER_WAY).rmdir()
