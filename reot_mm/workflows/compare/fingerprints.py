"""Names a run's folder by all that decides its result: the plan, the files and the data."""

import contextlib
import hashlib
import io
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mmengine.config import Config

from reot_mm.data.manifest import Manifest
from reot_mm.data.wrappers import source_datasets
from reot_mm.runtime.config_parts import in_data_root, parts_of
from reot_mm.runtime.configs import LOADERS
from reot_mm.runtime.label_copies import file_digest
from reot_mm.runtime.launch import build_dataset
from reot_mm.tasks.pool import pool_files, pool_folder
from reot_mm.workflows.plan import Plan

# The contents of the files that these keys name are part of a run's identity.
FILE_KEYS = ("ann_file", "load_from", "checkpoint")


@dataclass
class Fingerprints:
    """Reads each file and dataset once. Workers get ``known``, so all name the same folders."""

    known: dict[str, str] = field(default_factory=dict)

    def current(self, plan: Plan, seed: int) -> str:
        settings = plan.seeded(seed).to_dict()
        data = {
            self._dataset(stage.cfg, dataset)
            for stage in plan.stages
            for loader in filter(None, map(stage.cfg.get, LOADERS))
            for dataset in source_datasets(loader.dataset)
        }
        data |= {self._pool(folder) for x in plan.stages if (folder := pool_folder(x.cfg))}
        return _hash(settings, sorted(set(self._files(settings))), sorted(data))

    def _pool(self, folder: Path) -> str:
        if (key := f"unlabelled {folder}") not in self.known:
            files = filter(Path.is_file, map(Path, pool_files(folder)))
            self.known[key] = _hash(sorted(map(file_digest, files)))
        return self.known[key]

    def released(self, plan: Plan, seed: int) -> list[str]:
        """Those that releases 0.2.0 and 0.1.0 gave it. Neither covers images or class folders."""
        later = plan.stages[1:]
        if later[1:] or any(stage.action == "name" for stage in later):
            return []
        ranks = {"ranks": plan.ranks} if plan.ranks > 1 else {}
        settings = plan.seeded(seed).stages[0].cfg.to_dict() | ranks
        settings |= {"folds": asdict(plan.folds)} if plan.folds else {}
        for stage in later:
            settings["then"] = stage.cfg.to_dict() | ranks
            if stage.action == "rebalance":
                settings["then"]["rebalance"] = {"strength": stage.strength}
        files = list(self._files(settings))
        by_name, by_contents = sorted(set(files)), sorted(digest for _, digest in files)
        return [_hash(settings, "by name", by_name), _hash(settings, by_contents)]

    def _files(self, settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
        for part in parts_of(settings):
            for name in (name for name in map(part.get, FILE_KEYS) if isinstance(name, str)):
                for path in filter(Path.is_file, {in_data_root(part, name), Path(name)}):
                    if str(path) not in self.known:
                        self.known[str(path)] = file_digest(path)
                    yield str(path), self.known[str(path)]

    def _dataset(self, cfg: Config, dataset: dict[str, Any]) -> str:
        key = _hash({name: dataset[name] for name in dataset if name != "pipeline"})
        if key not in self.known:
            # One that cannot be built stops the runs, which say why.
            self.known[key] = ""
            with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
                self.known[key] = getattr(Manifest.of(build_dataset(cfg, dataset)), "hash", "")
        return self.known[key]


def _hash(*identity: Any) -> str:
    text = json.dumps(identity, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]
