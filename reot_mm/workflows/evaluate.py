"""Scores a checkpoint, with the options of the toolkits' test.py."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine.config import Config
from mmengine.registry import METRICS
from mmengine.runner import Runner

from reot_mm.data.wrappers import source_datasets
from reot_mm.errors import BadValue
from reot_mm.runtime.checkpoints import load_weights, read_checkpoint, unwrapped
from reot_mm.runtime.config_parts import type_name
from reot_mm.runtime.configs import with_test_set
from reot_mm.runtime.drawing import drawn_as_loaded
from reot_mm.runtime.record import ModelRecord
from reot_mm.tasks import family_of
from reot_mm.tasks.family import Family
from reot_mm.workflows.terminal import terminal_runner


def score_checkpoint(
    cfg: Config, checkpoint: str, out: str | None = None, tta: bool = False, verbose: bool = True
) -> dict[str, Any]:
    with testing(cfg, checkpoint, out, tta, verbose) as runner:
        return runner.test()


@contextmanager
def testing(
    cfg: Config, checkpoint: str, out: str | None, tta: bool, verbose: bool
) -> Iterator[Runner]:
    """A Runner that is ready to test."""
    if out is not None and not out.endswith((".pkl", ".pickle")):
        raise BadValue(f"--out must end in .pkl or .pickle, got {out}.")
    family, cfg = family_of(cfg), with_test_set(cfg)
    if cfg.get("test_dataloader") is None:
        raise BadValue("The config has no test set. Add test_dataloader, test_evaluator, test_cfg.")
    if tta:
        _enable_tta(cfg, family)
    # Without its file's name, or the Runner would save it over the config that training saved.
    cfg = Config(cfg.to_dict() | {"load_from": checkpoint, "resume": False})
    with terminal_runner(cfg, verbose) as runner:
        # First, since mmengine only warns of weights that do not fit, and scores the rest.
        load_weights(unwrapped(runner.model), stored := read_checkpoint(checkpoint), checkpoint)
        ModelRecord.of(stored).class_order.check(runner.test_dataloader.dataset)
        if out is not None:
            dump = METRICS.build({"type": family.dump_metric, "out_file_path": out})
            runner.test_evaluator.metrics.append(dump)
        with drawn_as_loaded(runner):
            yield runner


def enable_visualization(cfg: Config, show: bool, folder: str | None, wait_time: float) -> None:
    hook = (cfg.get("default_hooks") or {}).get("visualization")
    if hook is None:
        raise BadValue(
            "--show and --show-dir need default_hooks.visualization, which the config lacks. "
            "Inherit the toolkit's default_runtime.py."
        )
    family = family_of(cfg)
    if type_name(cfg.get("visualizer")) in ("", "Visualizer"):  # mmengine's own draws nothing
        cfg.merge_from_dict({"visualizer.type": family.visualizer, "visualizer.name": "visualizer"})
    settings = family.drawing_settings(folder) | {"show": show, "wait_time": wait_time}
    hook.update(settings | ({"interval": hook["interval"]} if "interval" in hook else {}))


def _enable_tta(cfg: Config, family: Family) -> None:
    dataset = source_datasets(cfg.test_dataloader.dataset)[0]
    model, pipeline = family.default_tta(cfg, dataset["pipeline"])
    model, pipeline = cfg.get("tta_model") or model, cfg.get("tta_pipeline") or pipeline
    if model is None or pipeline is None:
        raise BadValue("--tta needs tta_model and tta_pipeline in the config. Add both.")
    cfg.model = {**model, "module": cfg.model}
    dataset["pipeline"] = pipeline
