"""A reviewer's decisions: the CSV file that an audit's page saves, or that a user fills in."""

import difflib
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import NamedTuple

from reot_mm.errors import BadValue

from .manifest import DIGEST_LETTERS
from .spreadsheet import from_cell
from .table import read_table
from .text import class_name, loosely

COLUMNS = ("id", "new_label", "drop")  # those that a list to review ends in
YES, NO = {"x", "y", "yes", "true", "1", "1.0", "drop", "✓"}, {"", "n", "no", "false", "0", "0.0"}
WHOLE_NUMBER = re.compile(r"0*(\d+)(\.0)?")  # a spreadsheet makes 7 of 007, and pandas 7.0
TYPO_FROM = 0.75  # difflib's ratio


def label_id(digest: str, box: Sequence[float] = ()) -> str:
    """Of an image by its file's digest, or of an object in it by its corners too.

    It starts with a letter, or a spreadsheet could take it for a number.
    """
    text = digest[:DIGEST_LETTERS] + "".join(f" {each + 0.0:.1f}" for each in box)
    return "i" + hashlib.sha256(text.encode()).hexdigest()[:13]


class Decision(NamedTuple):
    """Without an ``id``, it holds for the whole class. A kept label is its ``new_label``."""

    path: str
    label: str
    id: str
    new_label: str | None  # None drops it
    place: str = ""


def nearest(row: Decision, paths: Sequence[str]) -> list[int]:
    """Copies of a file share an id. These are the places of those whose path ends as the row's."""
    own = re.split(r"[\\/]", row.path)[::-1]
    parts = (map(eq, own, re.split(r"[\\/]", path)[::-1]) for path in paths)
    shared = [sum(takewhile(bool, same)) for same in parts]
    return [place for place, count in enumerate(shared) if count == max(shared)]


def check_agreement(first: Decision | None, second: Decision) -> None:
    """Of two rows that turn out to be about one sample."""
    if first and first.new_label != second.new_label:
        raise BadValue(f"{second.place} contradicts {first.place}. Delete one of them.")


def read_decisions(path: Path) -> list[Decision]:
    """The rows that decide something."""
    table = read_table(path, ["label", *COLUMNS])
    header = [loosely(name).replace(" ", "_") for name in table.header]
    if twice := [name for name in ("label", *COLUMNS) if header.count(name) > 1]:
        raise BadValue(f"{path} has two columns named {twice[0]!r}. Rename one.")
    if {"new_label", "drop"}.isdisjoint(header):
        raise BadValue(
            f"{path} has no column new_label or drop. Give the suspects.csv of `reot audit`, "
            "filled in, or the file that its page saves."
        )
    decisions: dict[tuple[str, str, str], Decision] = {}
    for line, cells, fault in table.rows:
        place = f"{path}, line {line}"
        if any(cells[len(header) :]):  # a shorter row has only lost its empty cells
            raise BadValue(f"{place} {fault}. Put a name that holds a comma in quotation marks.")
        row = defaultdict(str, zip(header, map(from_cell, cells), strict=False))
        if own := _decision(row, place):
            check_agreement(decisions.setdefault((own.id, own.path, own.label), own), own)
    return list(decisions.values())


def _decision(row: dict[str, str], place: str) -> Decision | None:
    drop, new_label = row["drop"].lower(), class_name(row["new_label"])
    if drop not in YES | NO:
        raise BadValue(f"{place} has {row['drop']!r} under drop. Write x, or leave it empty.")
    if drop in NO and not new_label:
        return None
    if drop in YES and new_label:
        raise BadValue(f"{place} has both a new_label and a drop. Empty one of them.")
    if row["path"] and not row["id"]:
        raise BadValue(
            f"{place} names an image, and has no id. Restore the id; or, to decide for the whole "
            f"class {row['label']!r}, empty the path."
        )
    if not (row["id"] or row["label"]):
        raise BadValue(f"{place} has neither an id nor a label, so it is about nothing. Delete it.")
    label = class_name(row["label"])
    return Decision(row["path"], label, row["id"].lower(), new_label or None, place)


def _key(name: str) -> str:
    number = WHOLE_NUMBER.fullmatch(name)
    return number[1] if number else loosely(name)


class ClassChanges:
    """What the rows without an id make of the classes, and so what any row's names mean.

    Attributes:
        final: Each class's name in the end; None if it is dropped.
        strangers: The rows about a class that is not there.
    """

    def __init__(self, classes: Sequence[str], decisions: Iterable[Decision]) -> None:
        self.final: dict[str, str | None] = {name: name for name in classes}
        self.strangers: list[Decision] = []
        self._spellings: dict[str, list[str]] = defaultdict(list)
        for name in classes:
            self._spellings[_key(name)].append(name)
        said: dict[str, Decision] = {}
        for row in (row for row in decisions if not row.id):
            if (old := self.find(row.label, row)) not in self.final:
                if row.new_label == row.label:  # how a class with a likely name is declared
                    self._add(row.label)
                else:
                    self.strangers.append(row)
            elif row.new_label != row.label:
                check_agreement(said.setdefault(old, row), row)
        for old, row in said.items():
            new = row.new_label and self.find(row.new_label, row)
            self.final[old] = row.new_label and (new if new not in (None, old) else row.new_label)
            if last := self.final[old]:
                self._add(last)
        for old, row in said.items():
            if (new := self.final[old]) and self._is_given_up(new):
                raise BadValue(
                    f"{row.place} makes {old!r} a {new!r}, which {said[new].place} changes in "
                    "turn. Write the last name, or the drop, in both rows."
                )

    def _add(self, name: str) -> None:
        if name not in (known := self._spellings[_key(name)]):
            known.append(name)

    def find(self, text: str, row: Decision) -> str | None:
        """The class that a cell means, whatever a spreadsheet or a typist has made of its name."""
        alike = self._spellings.get(_key(text), [])
        if text in alike or len(alike) < 2:
            return text if text in alike else next(iter(alike), None)
        if len(ends := {self.final.get(name, name) for name in alike}) == 1 and None not in ends:
            return alike[0]
        raise BadValue(f"{row.place}: {text!r} may be {alike[0]!r} or {alike[1]!r}. Spell it so.")

    def _is_given_up(self, name: str) -> bool:
        """Not where classes only trade their names, as when their order is corrected."""
        own, seen = self.final.get(name, name), set()
        while own != name and own is not None and own not in seen:
            seen.add(own)
            own = self.final.get(own, own)
        return own != name

    def given_by(self, row: Decision) -> str | None:
        """The class in the end of a sample that this row decides."""
        if row.new_label is None:
            return None
        if name := self.find(row.new_label, row):
            return self.final[name] if self._is_given_up(name) else name
        if near := difflib.get_close_matches(_key(row.new_label), self._spellings, 1, TYPO_FROM):
            raise BadValue(
                f"{row.place}: {row.new_label!r} is no class. Did you mean "
                f"{self._spellings[near[0]][0]!r}? For a new class, add a row with only that name "
                "as label and as new_label."
            )
        self._add(row.new_label)
        return row.new_label

    def still_holds(self, row: Decision, label: str) -> bool:
        """Whether a sample that now has ``label`` is as the reviewer saw it, or as they decided."""
        seen, wanted = (text and self.find(text, row) for text in (row.label, row.new_label))
        if seen in self.final:
            return self.final[label] in (self.final[seen], seen) or wanted == label
        return bool(wanted or not row.new_label)  # its class has another name by now
