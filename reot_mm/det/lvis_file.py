"""Refuses an LVIS file that would fail or mislead at validation."""

from .annotation_file import AnnotationFile

FREQUENCIES = ("r", "c", "f")


class LVISFile(AnnotationFile):
    def check_scorable(self, masks: bool) -> None:
        self.check_references()
        verified = ("neg_category_ids", "not_exhaustive_category_ids")
        try:
            self.check_fields("categories", self.categories, ("name", "frequency"))
            self.check_fields("images", list(self.images.values()), verified)
        except ValueError as error:
            raise ValueError(f"{error} For a plain COCO file, use FastCocoMetric.") from None
        fields = ("area", "segmentation") if masks else ("area",)
        self.check_fields("annotations", self.annotations, fields)
        for category in self.categories:
            if category["frequency"] not in FREQUENCIES:
                raise ValueError(
                    f"{self.path}: the frequency of {category['name']!r} must be 'r', 'c' or 'f', "
                    f"got {category['frequency']!r}."
                )
