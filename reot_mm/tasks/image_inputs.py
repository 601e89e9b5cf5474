"""The images, films and stacks of pages that a user has named, as one run of pictures."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reot_mm.data.video import Frame, Stack, Video, is_video
from reot_mm.errors import BadValue, FileFault

from .predictor import Input, Reporter


class ImageFile(NamedTuple):
    path: str
    declared: Sequence[Any] = ()  # the width and height that its annotations give it


Still = Input | ImageFile | Frame
Film = Video | Stack


class Pictures:
    """A film that cannot be read is reported, and the rest go on."""

    def __init__(self, sources: Iterable[Still], every: int | None, reporter: Reporter) -> None:
        self.sources, self._reporter = [opened(each, every) for each in sources], reporter
        self.films = [each for each in self.sources if isinstance(each, Film)]
        if every is not None and not self.films:
            raise BadValue("--every is for a video file. Leave it out.")
        self.unit = "frames" if len(self.films) == len(self.sources) else "images"

    @property
    def folder(self) -> Path:
        """The one that holds all its files."""
        return common_folder([x for x in self.sources if isinstance(x, ImageFile | Film)])

    def __len__(self) -> int:
        return len(self.sources) + sum(len(each) - 1 for each in self.films)

    def __iter__(self) -> Iterator[Still]:
        for source in self.sources:
            try:
                yield from frames_of(source)
            except FileFault as error:
                if len(self.sources) == 1:
                    raise
                self._reporter.skipped(error)


def opened(source: Still, every: int | None) -> Still | Film:
    """A path as an ``ImageFile``, a ``Video`` or a ``Stack``. A COCO file lists only images."""
    source = ImageFile(os.fspath(source)) if isinstance(source, str | os.PathLike) else source
    if not isinstance(source, ImageFile) or source.declared:
        return source
    step = 1 if every is None else every
    return (
        Video(source.path, step) if is_video(source.path) else Stack.of(source.path, step) or source
    )


def frames_of(source: Still | Film) -> Iterable[Still]:
    return source if isinstance(source, Film) else [source]


def common_folder(files: Sequence[ImageFile | Film]) -> Path:
    return Path(os.path.commonpath([os.path.dirname(os.path.abspath(x.path)) for x in files]))
