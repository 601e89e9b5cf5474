"""Labels are positions in each dataset's own class list, so two lists swap classes silently."""

from dataclasses import dataclass
from typing import Any

from reot_mm.errors import BadValue

from .wrappers import source_datasets


@dataclass(frozen=True)
class ClassOrder:
    """What each label means. Either list may be empty."""

    place: str
    names: list[str]
    category_ids: list[Any]

    @classmethod
    def of_dataset(cls, dataset: Any) -> "ClassOrder":
        dataset = source_datasets(dataset)[0]
        source = getattr(dataset, "source", dataset)
        folder = getattr(source, "data_prefix", {}).get("img_path")
        return cls(
            str(getattr(source, "ann_file", None) or folder or type(source).__name__),
            list(getattr(dataset, "metainfo", {}).get("classes") or []),
            list(getattr(dataset, "cat_ids", None) or []),
        )

    def check(self, dataset: Any) -> None:
        for other in map(ClassOrder.of_dataset, source_datasets(dataset)):
            if self.category_ids and other.category_ids:
                expected, found = self.category_ids, other.category_ids
            else:
                expected, found = list(map(str, self.names)), list(map(str, other.names))
            places = {name: label for label, name in enumerate(expected)}
            for label, name in enumerate(found):
                if name in places and expected[label : label + 1] != [name]:
                    raise BadValue(
                        f"{other.place} has its classes in another order than {self.place}: "
                        f"{name!r} is label {label} there, not {places[name]}. Give both the same "
                        "list of categories or classes."
                    )


def check_class_order(train: Any, scored: Any) -> None:
    order = ClassOrder.of_dataset(train)
    order.check(train)  # it may be several datasets
    order.check(scored)
