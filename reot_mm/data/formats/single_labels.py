"""An image that a table or a list names has one class. Multi-label data is refused."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from reot_mm.data.ledger import Ledger
from reot_mm.errors import BadValue

MULTI_LABEL = "Multi-label data is not supported: an image has one class"
# More images with several rows and classes are no slips.
FEW_CONFLICTS, SHARE_OF_CONFLICTS = 2, 0.1


def one_class_each(path: Path, rows: Iterable[tuple[str, str]], ledger: Ledger) -> dict[str, str]:
    """Of each row's image and class."""
    classes = defaultdict(list)
    for image, name in rows:
        classes[image].append(name)
    several = {image: given for image, given in classes.items() if len(set(given)) > 1}
    if len(several) > max(FEW_CONFLICTS, SHARE_OF_CONFLICTS * len(classes)):
        raise BadValue(
            f"{path} gives {len(several):,} images several classes, such as {next(iter(several))}. "
            f"{MULTI_LABEL}. Keep one row for each."
        )
    for image, given in classes.items():
        if len(given) > 1:
            kept = image not in several
            outcome = "counts once" if kept else "is left out, since its classes differ"
            ledger.fault(
                f"{path} lists {image} {len(given)} times. It {outcome}", len(given) - kept
            )
            ledger.open(image)
    return {image: given[0] for image, given in classes.items() if image not in several}


def refuse_joined_names(path: Path, classes: Collection[str]) -> None:
    """A name may hold a comma or a space, but then its parts are not classes too."""
    known, orders = set(classes), dict[frozenset[str], str]()
    for name in classes:
        listed = [each.strip(" '\"") for each in re.split(r"[;,+&/]", name.strip("[]()"))]
        words = name.split()
        if (
            "|" in name
            or (len(listed) > 1 and re.fullmatch(r"\[.*\]", name))
            or (len(listed) > 1 and orders.setdefault(frozenset(listed), name) != name)
            or (len(listed) > 1 and ";" in name and not known.isdisjoint(listed))
            or any(len(parts) > 1 and known.issuperset(parts) for parts in (listed, words))
        ):
            raise BadValue(
                f"{path} has the label {name!r}, which looks like several. {MULTI_LABEL}. If each "
                "such label is a class of its own, give --single-label."
            )
