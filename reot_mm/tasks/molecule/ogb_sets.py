"""OGB's molecule classification sets, from their raw files: no cache, prompt or pickle."""

import contextlib
import io
import shutil
import tempfile
import zipfile
from functools import cached_property, lru_cache
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
import pandas as pd
from filelock import FileLock
from mmengine.logging import print_log

from reot_mm.checks import check_choice, check_flag
from reot_mm.data.counts import MISSING
from reot_mm.data.molecules import scaffold
from reot_mm.data.survey import SPLITS
from reot_mm.errors import BadValue, FileFault, MissingFile
from reot_mm.patches import import_ogb

from .graphs import Molecules

import_ogb()

from ogb.io.read_graph_raw import read_csv_graph_raw  # noqa: E402

RAW = ("edge", "edge-feat", "graph-label", "node-feat", "num-edge-list", "num-node-list")
SPLIT_FILES = {"train": "train", "val": "valid", "test": "test"}
DOWNLOAD_TIMEOUT = 60  # seconds of silence


class OGBMolecules(Molecules):
    """One part of a set's scaffold split, from ``data_root/ogbg_molNAME`` as OGB lays it out.

    Args:
        name: Such as ``'ogbg-molbbbp'``, or ``'ogbg-moltox21'`` with its twelve tasks.
        split: ``'train'``, ``'val'`` or ``'test'``.
        download: Fetch the folder when it is missing. One that exists is never changed.
        url: A mirror of OGB's zip file.
    """

    def __init__(
        self,
        name: str,
        split: str,
        data_root: str = "data/ogb",
        download: bool = True,
        url: str | None = None,
    ) -> None:
        catalogue = _catalogue()
        listed = catalogue[check_choice("name", name, catalogue)]
        check_choice("split", split, SPLITS)
        folder = Path(data_root, name.replace("-", "_"))
        if check_flag("download", download) and not folder.exists():
            _download(
                url or listed["url"].replace("http:", "https:"), listed["download_name"], folder
            )
        _check_files(folder)
        stamps = tuple((folder / f"raw/{each}.csv.gz").stat().st_mtime_ns for each in RAW)
        features, labels = _read(folder.resolve(), stamps)
        rows = _numbers(folder / f"split/scaffold/{SPLIT_FILES[split]}.csv.gz")[:, 0]
        if not np.isin(rows, np.arange(len(features))).all():
            raise BadValue(f"The {split} split of {folder} names molecules that it lacks. {_AGAIN}")
        tasks = _task_names(folder, labels.shape[1])
        rows = rows.astype(int)
        super().__init__([features[row] for row in rows], labels[rows], tasks)
        self._folder, self._rows = folder, rows

    @cached_property
    def scaffolds(self) -> list[str]:
        smiles = pd.read_csv(self._folder / "mapping/mol.csv.gz")["smiles"]
        return [_scaffold_or_own(smiles[row]) for row in self._rows]


def _scaffold_or_own(smiles: str) -> str:
    try:
        return scaffold(smiles)
    except ValueError:  # OGB's files are from an older, more lenient RDKit
        return smiles


_AGAIN = "Move the folder away, and it is downloaded again."


def _catalogue() -> dict[str, dict[str, str]]:
    with resources.files("ogb").joinpath("graphproppred/master.csv").open() as file:
        sets = pd.read_csv(file, index_col=0).to_dict()
    wanted = ("mol", "binary classification")
    return {
        name: each
        for name, each in sets.items()
        if (each["data type"], each["task type"]) == wanted
    }


def _download(url: str, inner_folder: str, folder: Path) -> None:
    """The folder appears whole or not at all, also when several ranks or runs start at once."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        if folder.exists():
            return
        print_log(f"Downloading {url}", "current")
        archive = Path(scratch, "set.zip")
        try:
            with urlopen(url, timeout=DOWNLOAD_TIMEOUT) as source, archive.open("wb") as target:
                shutil.copyfileobj(source, target)
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(scratch)
            _check_files(Path(scratch, inner_folder))
        except (OSError, zipfile.BadZipFile) as error:
            raise FileFault(
                f"Could not download {url} ({error}). Fetch it elsewhere, and unpack its folder "
                f"{inner_folder} as {folder}."
            ) from None
        Path(scratch, inner_folder).rename(folder)


def _check_files(folder: Path) -> None:
    names = [f"raw/{each}" for each in RAW] + [f"split/scaffold/{x}" for x in SPLIT_FILES.values()]
    for path in (folder / f"{name}.csv.gz" for name in names):
        if not path.is_file():
            raise MissingFile(
                f"{path} is missing. data_root must hold OGB's whole folder {folder.name}, or lack "
                "it altogether, with download=True."
            )


@lru_cache(maxsize=1)  # the three splits share one reading; `stamps` renew it
def _read(folder: Path, stamps: tuple[int, ...]) -> tuple[list[dict[str, Any]], np.ndarray]:
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            features = read_csv_graph_raw(str(folder / "raw"), add_inverse_edge=True)
    except (OSError, EOFError, ValueError) as error:
        raise BadValue(f"A file in {folder / 'raw'} is damaged ({error}). {_AGAIN}") from None
    labels = _numbers(folder / "raw/graph-label.csv.gz")
    labels = np.where(np.isnan(labels), MISSING, labels)
    if len(labels) != len(features) or not np.isin(labels, (0, 1, MISSING)).all():
        raise BadValue(f"{folder} lacks a row of labels 0 and 1 for each molecule. {_AGAIN}")
    return features, labels


def _numbers(path: Path) -> np.ndarray:
    try:
        # With one task, a blank line is a missing label.
        return pd.read_csv(path, header=None, skip_blank_lines=False).to_numpy(float)
    except (OSError, EOFError, ValueError) as error:
        raise BadValue(f"{path} is damaged ({error}). {_AGAIN}") from None


def _task_names(folder: Path, count: int) -> list[str]:
    mapping = folder / "mapping/mol.csv.gz"
    columns = pd.read_csv(mapping, nrows=0).columns if mapping.exists() else []
    names = [name for name in columns if name not in ("smiles", "mol_id")]
    return names if len(names) == count else [f"task{index}" for index in range(count)]
