"""Reads and writes videos, one frame at a time."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from reot_mm.checks import check_integer, warn
from reot_mm.errors import FileFault

SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")
USUAL_RATE = 25.0  # frames a second, where a file tells none
WHOLE_FROM = 0.9  # of the declared frames: some formats only estimate their number


class Frame(NamedTuple):
    rgb: np.ndarray
    path: str
    number: int  # from 0
    time: float  # in seconds


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


class Video:
    """Every ``every``-th frame, upright. Its length is what the file declares."""

    def __init__(self, path: Path, every: int = 1) -> None:
        path.stat()
        self.path, self.every = path, check_integer("every", every, 1)
        capture = self._opened()
        self.declared = max(1, int(capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        self.rate = (capture.get(cv2.CAP_PROP_FPS) or USUAL_RATE) / every
        capture.release()

    def _opened(self) -> Any:
        capture = cv2.VideoCapture(str(self.path.absolute()))
        if not capture.isOpened():
            raise FileFault(f"{self.path} is no video that OpenCV can read. Convert it to MP4.")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        return capture

    def __len__(self) -> int:
        return math.ceil(self.declared / self.every)

    def __iter__(self) -> Iterator[Frame]:
        capture, number = self._opened(), 0
        try:
            while capture.grab():
                if number % self.every == 0:
                    time = round(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 3)
                    is_read, bgr = capture.retrieve()
                    if not is_read:
                        break
                    yield Frame(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), str(self.path), number, time)
                number += 1
        finally:
            capture.release()
        if not number:
            raise FileFault(
                f"{self.path} has no frame that OpenCV can decode. Convert it to H.264."
            )
        if number < WHOLE_FROM * self.declared:
            warn(f"{self.path} ends after {number:,} of its {self.declared:,} frames. Is it whole?")


class VideoWriter:
    """An MP4 file, as large as its first frame."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate = path, rate
        self._writer: Any = None

    def add(self, rgb: np.ndarray) -> None:
        if self._writer is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._size, codec = rgb.shape[1::-1], cv2.VideoWriter.fourcc(*"mp4v")
            self._writer = cv2.VideoWriter(str(self.path.absolute()), codec, self.rate, self._size)
            if not self._writer.isOpened():
                raise FileFault(f"OpenCV cannot write {self.path}. Leave out --show-dir.")
        self._writer.write(cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), self._size))

    def close(self) -> None:
        if self._writer is not None:
            self._writer.release()
