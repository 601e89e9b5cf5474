"""A family's part in ``reot predict``: what a user's inputs name, and the file of its answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .predictor import Inputs, PredictOptions, Predictor, Reporter


@dataclass(frozen=True)
class Written:
    """What ``reot predict`` has put into its file."""

    inputs: int
    predicted: int  # the others were skipped
    what: str = ""  # what those have, if it is one answer each
    objects: int | None = None
    with_objects: int = 0  # images
    threshold: str = ""  # which one, and where it came from
    unit: str = "images"


class PredictionFiles(ABC):
    suffix = ".csv"  # of the file that it writes
    drafts_suffix: str | None = None  # of one for a labelling tool, if it can write that

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def listed(self, inputs: Inputs, options: PredictOptions) -> Iterable[object]:
        """One input, or several. An iterator is read only as far as it has to be."""
        return inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]

    @abstractmethod
    def write(
        self, source: Path, out: Path, options: PredictOptions, reporter: Reporter
    ) -> Written:
        """Predict all that a file or a folder names, into the file ``out``."""
