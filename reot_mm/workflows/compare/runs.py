"""One training run, and its folder.

``WORK_DIR/runs/seedN-FINGERPRINT`` holds ``config.py``, the Runner's files, ``output.log`` and,
once the run has finished, ``result.json``. The name depends on the resolved config alone, so a
changed config never meets an old result, and a renamed one finds its own.
"""

import copy
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mmengine.config import Config

from reot_mm.errors import BadValue

FORMAT = 1  # of result.json and comparison.json
# The contents of the files that these keys name are part of a run's identity.
FILE_KEYS = ("ann_file", "load_from", "checkpoint")


@dataclass(frozen=True)
class Run:
    arm: str  # the name of the config or loss that it stands for
    seed: int
    cfg: Config
    folder: Path

    def result(self) -> dict[str, Any] | None:
        path = self.folder / "result.json"
        if not path.exists():
            return None
        try:
            result = json.loads(path.read_bytes())
        except ValueError as error:
            raise BadValue(f"{path} is damaged ({error}). Delete it to score again.") from None
        if result.get("format") != FORMAT:
            raise BadValue(
                f"{path} has format {result.get('format')}, and this release reads {FORMAT}. "
                "Upgrade reot-mm, or use another --work-dir."
            )
        return result


def plan_run(arm: str, cfg: Config, seed: int, work_dir: Path) -> Run:
    cfg = copy.deepcopy(cfg)
    cfg.randomness = {**(cfg.get("randomness") or {}), "seed": seed}
    cfg.launcher, cfg.work_dir = "none", None
    settings = cfg.to_dict()
    identity = json.dumps([settings, sorted(_file_digests(settings))], sort_keys=True, default=str)
    fingerprint = hashlib.sha256(identity.encode()).hexdigest()[:12]
    return Run(arm, seed, cfg, work_dir / "runs" / f"seed{seed}-{fingerprint}")


def _file_digests(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        for name in (node.get(key) for key in FILE_KEYS):
            if not isinstance(name, str):
                continue
            for path in {Path(node.get("data_root") or "", name), Path(name)}:
                if path.is_file():
                    yield _digest(path.resolve(), path.stat().st_mtime_ns, path.stat().st_size)
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from _file_digests(child)


@cache
def _digest(path: Path, modified: int, size: int) -> str:
    """The time and size only renew the cache when the file changes."""
    return hashlib.sha256(path.read_bytes()).hexdigest()
