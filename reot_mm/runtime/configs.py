"""Finds and loads configs: a user's file, or a shipped one by name."""

import copy
import difflib
import tempfile
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.utils import get_object_from_string

from reot_mm.data.wrappers import layers
from reot_mm.errors import MissingFile
from reot_mm.files import write_text

from .config_parts import in_data_root, parts_of, type_name
from .config_source import config_source
from .label_copies import restore_labels

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs; an editable install reads those of its checkout.
SHIPPED = _PACKAGE / ".mim/configs" if (_PACKAGE / ".mim").is_dir() else _PACKAGE.parent / "configs"


LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
RESAMPLERS = (
    "ClassBalancedDataset",
    "ClassBalancedSampler",
    "ClassAwareSampler",
    "RepeatFactorSampler",
)


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("[!_]*/[!_]*.py"))}


def find_config(name: str | Path) -> Path:
    if Path(name).is_file():
        return Path(name)
    shipped, stem = shipped_configs(), str(name).removesuffix(".py")
    if stem in shipped:
        return shipped[stem]
    near = difflib.get_close_matches(Path(stem).name, shipped, n=3) or shipped
    raise MissingFile(
        f"{name} is neither a file nor a shipped config. Shipped ones include: {', '.join(near)}."
    )


def is_pure_python(name: str | Path) -> bool:
    """Whether a config imports classes, where the usual kind names them."""
    return Path(name).is_file() and Config._is_lazy_import(str(name))


def load_base(base: str | list[str]) -> Config:
    """What a config inherits from ``base``, which may be such as ``mmdet::PATH.py``."""
    if isinstance(base, str) and is_pure_python(base):
        return load_config(base)
    with tempfile.TemporaryDirectory() as folder:
        write_text(child := Path(folder, "child.py"), config_source({"_base_": base}))
        return Config.fromfile(str(child))


def portable_bases(base: str) -> list[str]:
    """A shipped config's path is of this environment, so those that it inherits stand for it."""
    if not Path(base).is_relative_to(SHIPPED.resolve()):
        return [base]
    own = Config._get_base_files(base)
    names = (x if "::" in x else str((Path(base).parent / x).resolve()) for x in own)
    return list(dict.fromkeys(each for name in names for each in portable_bases(name)))


def load_config(name: str | Path, options: dict[str, Any] | None = None) -> Config:
    """The config with dotted ``options`` merged in, as ``--cfg-options`` gives them."""
    cfg = Config.fromfile(str(path := find_config(name)))
    if is_pure_python(path):  # its classes become dotted names, so that there is one kind
        cfg = Config(cfg.to_dict(), filename=str(path))
        for part in parts_of([cfg[key] for key in cfg]):
            if isinstance(part.get("type"), str):
                part["type"] = _findable(part["type"])
        packages = (str(x.get("type")).partition(".")[0] for x in parts_of([cfg.get("model")]))
        toolkit = next((each for each in packages if each in ("mmdet", "mmpretrain")), None)
        if toolkit and not cfg.get("default_scope"):
            cfg.default_scope = toolkit
    cfg.merge_from_dict(options or {})
    restore_labels(cfg, path)
    cfg.merge_from_dict(options or {})  # a file that is named outright is read as it is
    return cfg


def _findable(dotted: str) -> str:
    """The name under which the toolkits find what a pure-Python config has imported."""
    *modules, name = dotted.split(".")
    if dotted.startswith("mmcv.ops."):  # they look those up in that module
        return name
    # A function can hide its module of the same name, as MMDetection's smooth_l1_loss does.
    shorter = (".".join([*modules[:end], name]) for end in range(len(modules), 0, -1))
    return next(filter(get_object_from_string, shorter), dotted)


def resamples(loader: Any) -> bool:
    """Whether a loader's config draws some classes more often than they occur."""
    parts = [loader.get("sampler"), *layers(loader["dataset"])] if loader else []
    return any(
        type_name(part) in RESAMPLERS and part.get("oversample_thr") != 0
        for part in parts
        if isinstance(part, dict)
    )


def with_test_set(cfg: Config) -> Config:
    """A copy. Without a test set of its own, it tests on its validation set."""
    cfg = Config(cfg.to_dict(), filename=cfg.filename)
    if not cfg.get("test_dataloader") and cfg.get("val_dataloader"):
        for part in ("dataloader", "evaluator"):
            cfg[f"test_{part}"] = copy.deepcopy(cfg[f"val_{part}"])
        cfg.test_cfg = {"type": "TestLoop"}
    return cfg


def has_own_test_set(cfg: Config) -> bool:
    """Whether it tests on other samples than it validates on."""
    val, test = cfg.get("val_dataloader"), cfg.get("test_dataloader")
    return bool(val and test) and not same_samples(val.dataset, test.dataset)


def scores_val_as_test(cfg: Config) -> bool:
    """Whether testing scores the validation samples."""
    return bool(cfg.get("val_dataloader")) and not has_own_test_set(cfg)


def same_samples(first: Any, second: Any) -> bool:
    """Whether two datasets' configs differ at most in pipelines and in how paths are spelt."""
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return all(map(same_samples, first, second))
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return first == second
    first, second = _with_whole_paths(first), _with_whole_paths(second)
    keys = (first.keys() | second.keys()) - {"pipeline", "test_mode"}
    return all(same_samples(first.get(key), second.get(key)) for key in keys)


def _with_whole_paths(dataset: dict[str, Any]) -> dict[str, Any]:
    def whole(path: Any) -> Any:
        if isinstance(path, dict):
            return tuple((key, whole(path[key])) for key in sorted(path))
        return in_data_root(dataset, path).resolve() if isinstance(path, str) else path

    return {
        **dataset,
        "data_root": None,
        "data_prefix": whole(dataset.get("data_prefix") or ""),
        "ann_file": whole(dataset.get("ann_file") or None),
    }
