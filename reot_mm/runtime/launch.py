"""Builds a Runner as the toolkits' own tools do, for any model."""

from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import DATASETS, RUNNERS, init_default_scope
from mmengine.runner import Runner

from reot_mm.errors import BadValue

from .checkpoints import read_checkpoint
from .configs import LOADERS
from .counts_hook import keep_metrics_unsmoothed
from .data_hook import DataRecordHook
from .distributed import prepare_ranks
from .loaders import take_over_loaders
from .preflight import PreflightHook
from .recovery import latest_checkpoint
from .run_folder import checkpoints_in
from .threshold_hook import ThresholdHook

FIRST_START = "first_load_from"  # in the config of a resumed run
STOCK_HOOKS = ("runtime_info", "timer", "sampler_seed", "logger", "param_scheduler", "checkpoint")


def build_dataset(cfg: Config, dataset: dict[str, Any]) -> Any:
    """One of the config's datasets, without a Runner to set the scope."""
    init_default_scope(cfg.get("default_scope", "mmengine"))
    return DATASETS.build(dataset)


def new_runner(cfg: Config) -> Runner:
    """Of a config that its family has prepared."""
    for loader in filter(None, map(cfg.get, LOADERS)):
        if not loader.get("num_workers"):
            loader["persistent_workers"] = False  # torch refuses them without workers
    for name, hook in list((cfg.get("default_hooks") or {}).items()):
        if hook is None and name not in STOCK_HOOKS:  # mmengine can switch off only its own
            del cfg.default_hooks[name]
    if cfg.get("train_cfg"):
        _add_recovery_hooks(cfg)
    # Now, so that a damaged checkpoint is named, and so that the loaders know what is done.
    start = cfg.get("load_from")
    meta = read_checkpoint(start).get("meta") if start and "://" not in start else None
    prepare_ranks(cfg)
    # The Runner prints its config into every checkpoint, and yapf takes seconds to lay one out.
    vars(cfg)["_format_python_code"] = False
    saved = Path(cfg.work_dir, Path(cfg.filename).name) if cfg.filename else None
    record = DataRecordHook(saved, cfg.to_dict())
    earlier = saved.read_bytes() if saved and saved.is_file() else None
    runner = RUNNERS.build(cfg) if "runner_type" in cfg else Runner.from_cfg(cfg)
    if saved and earlier and runner.rank == 0:  # a run that is refused must not cost the last one's
        saved.write_bytes(earlier)
    elif saved and runner.rank == 0 and checkpoints_in(saved.parent):
        saved.unlink(missing_ok=True)
    take_over_loaders(runner, meta if cfg.get("resume") and "iter" in (meta or {}) else None)
    for hook in (record, PreflightHook(), ThresholdHook()):
        runner.register_hook(hook)
    keep_metrics_unsmoothed(runner)
    return runner


def _add_recovery_hooks(cfg: Config) -> None:
    """By dotted names, so that the config which the Runner saves imports them by itself."""
    hooks = dict(cfg.get("default_hooks") or {})
    saving = hooks.get("checkpoint", {"interval": 1})
    if saving is not None and saving.get("type", "CheckpointHook") == "CheckpointHook":
        hooks["checkpoint"] = {**saving, "type": "reot_mm.WholeCheckpointHook"}
    cfg.default_hooks = {"random_state": {"type": "reot_mm.RandomStateHook"}} | hooks


def enable_amp(cfg: Config) -> None:
    if get_device() in ("cpu", "mps"):
        raise BadValue("--amp needs a GPU other than Apple's, and torch sees none. Leave it out.")
    cfg.optim_wrapper.type = "AmpOptimWrapper"
    cfg.optim_wrapper.setdefault("loss_scale", "dynamic")


def enable_auto_scale_lr(cfg: Config) -> None:
    if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
        raise BadValue(
            "--auto-scale-lr needs the batch size that the learning rate was chosen for. Add "
            "auto_scale_lr = dict(base_batch_size=...) to the config."
        )
    cfg.auto_scale_lr.enable = True


def resume_from(cfg: Config, checkpoint: str = "auto") -> None:
    """Continue from a checkpoint; ``'auto'`` is the work folder's latest."""
    found = latest_checkpoint(cfg.work_dir) if checkpoint == "auto" else checkpoint
    # With nothing to resume, the run must still start from its `load_from` weights.
    if found is not None and cfg.get("load_from") and not cfg.get("resume"):
        cfg[FIRST_START] = cfg.load_from
    cfg.resume = found is not None
    if found is not None:
        cfg.load_from = found
        # A new random seed would shuffle the data unlike the run that is continued.
        if (randomness := dict(cfg.get("randomness") or {})).get("seed") is None:
            seed = read_checkpoint(found).get("meta", {}).get("seed")
            cfg.randomness = randomness | {"seed": seed}
