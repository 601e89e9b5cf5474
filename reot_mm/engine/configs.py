"""Finds and loads configs: a user's file, or a shipped one by name."""

import difflib
import tempfile
from pathlib import Path
from typing import Any

from mmengine.config import Config

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs; an editable install reads those of its checkout.
SHIPPED = _PACKAGE / ".mim/configs" if (_PACKAGE / ".mim").is_dir() else _PACKAGE.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("[!_]*/[!_]*.py"))}


def find_config(name: str | Path) -> Path:
    if Path(name).is_file():
        return Path(name)
    shipped, stem = shipped_configs(), str(name).removesuffix(".py")
    if stem in shipped:
        return shipped[stem]
    near = difflib.get_close_matches(Path(stem).name, shipped, n=3) or shipped
    raise FileNotFoundError(
        f"{name} is neither a file nor a shipped config. Shipped ones include: {', '.join(near)}."
    )


def load_base(base: str) -> Config:
    """What a config inherits from ``base``, which may be such as ``mmdet::PATH.py``."""
    with tempfile.TemporaryDirectory() as folder:
        child = Path(folder, "child.py")
        child.write_text(f"_base_ = {base!r}\n", encoding="utf-8")
        return Config.fromfile(str(child))


def load_config(name: str | Path, options: dict[str, Any] | None = None) -> Config:
    """The config with dotted ``options`` merged in, as ``--cfg-options`` gives them."""
    cfg = Config.fromfile(str(find_config(name)))
    cfg.merge_from_dict(options or {})
    return cfg
