"""The one check that every label file, row, shape and image is used or listed."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import globox

from .folders import files_under, is_image

# What a library raises on an entry that it cannot read.
UNREADABLE = (globox.ParsingError, ValueError, TypeError, KeyError, AssertionError, AttributeError)
UNUSED = "They are left out"  # how a fault about files in no split ends


class Ledger:
    """A reader says what it opens and what it leaves out, and ``close`` lists all else.

    An entry is a row, a line or a shape. A fault needs the user's attention, and a note does not.
    """

    def __init__(self) -> None:
        self.faults: list[str] = []
        self.notes: list[str] = []
        self.unused: list[str] = []  # the files that `close` has found
        self.entries = 0  # those that were found, and not left out
        self._known: set[str] = set()

    def open(self, path: str | Path, entries: int = 0) -> None:
        """A file that is read; or a file or a whole folder whose absence is explained."""
        self._known.add(os.path.abspath(path))
        self.entries += entries

    def label_folders(self) -> dict[str, list[str]]:
        """Of the files that were opened, beside images: each with their suffixes."""
        found = defaultdict(set)
        for file in (x for x in self._known if not is_image(x) and os.path.isfile(x)):
            found[os.path.dirname(file)].add(os.path.splitext(file)[1].lower())
        return {folder: sorted(found[folder]) for folder in sorted(found)}

    def fault(self, text: str, entries: int = 0) -> None:
        self.faults.append(text)
        self.entries -= entries

    def note(self, text: str, entries: int = 0) -> None:
        self.notes.append(text)
        self.entries -= entries

    def join(self, parts: int) -> None:
        """So many entries make one sample."""
        self.entries -= parts - 1

    @contextmanager
    def reading(self, place: object, entries: int = 1) -> Iterator[None]:
        """One faulty entry costs only itself."""
        try:
            yield
        except UNREADABLE as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            self.fault(f"{place} is left out: {getattr(error, 'reason', cause)}", entries)

    def close(
        self,
        samples: int,
        images: Collection[str],
        folders: Iterable[Path],
        home: Path,
        holds_labels: Callable[[Path], bool],
    ) -> None:
        """``samples`` and ``images`` are what the splits use of ``folders``.

        A folder outside ``home`` may hold other sets' images too, so those are no fault.
        """
        if self.entries > samples:
            self.fault(
                f"{self.entries - samples:,} rows or shapes are not used, and the reader gave no "
                "reason. That is a bug: please report it"
            )
        found: dict[tuple[Path, bool], list[str]] = defaultdict(list)
        used = self._known | set(images)
        used |= {os.path.normpath(each) for each in images if "/." in each or "\\." in each}
        for folder in _outermost(folders):
            with suppress(OSError):
                for file in (each for each in files_under(folder) if each not in used):
                    path, image = Path(file), is_image(file)
                    if self._known.isdisjoint(map(str, path.parents)) and (
                        image or holds_labels(path)
                    ):
                        inner = re.split(r"[\\/]", os.path.relpath(file, folder))[:-1]
                        found[folder.joinpath(*inner[:1]), image].append(file)
        for (folder, image), files in found.items():
            self.unused += files
            what = "images in no split" if image else "label files that are not read"
            tell = self.fault if folder.is_relative_to(home) else self.note
            tell(f"{folder} has {len(files):,} {what}, such as {files[0]}. {UNUSED}")


def _outermost(folders: Iterable[Path]) -> list[Path]:
    every = {Path(os.path.abspath(each)) for each in folders}
    return sorted(each for each in every if every.isdisjoint(each.parents))
