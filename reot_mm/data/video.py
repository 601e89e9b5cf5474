"""Reads films and stacks of pages, and writes films, one frame at a time."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from reot_mm.checks import check_integer, warn
from reot_mm.errors import FileFault
from reot_mm.files import written_whole

from .decoder import pages_of, read_page

SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"),
    *(".ogv", ".ts", ".webm", ".wmv"),
)
USUAL_RATE = 25.0  # frames a second, where a file tells none
STEADY_FROM = 0.9  # of the pauses between frames
TICK = Fraction(1, 90_000)  # of a second, in a written film


class Frame(NamedTuple):
    rgb: Any  # as the decoder takes it
    path: str
    number: int  # from 0
    time: float | None  # in seconds; a page has none


def is_video(path: str | Path) -> bool:
    return Path(path).suffix.lower() in SUFFIXES and not Path(path).is_dir()


class Video:
    """Every ``every``-th frame, upright. A damaged frame is left out, and keeps its number."""

    def __init__(self, path: str | Path, every: int = 1) -> None:
        self.path, self.every = str(path), check_integer("every", every, 1)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        import av

        # By its index, an AVI file numbers its frames rightly after a damaged one.
        by_index = {"fflags": "+sortdts"} if self.path.lower().endswith(".avi") else {}
        try:
            path = str(Path(self.path).absolute())
            with av.open(path, container_options=by_index, metadata_errors="replace") as file:
                if not file.streams.video:
                    raise FileFault(f"{self.path} has no video in it.")
                yield file, file.streams.video[0]
        except av.FFmpegError as error:
            raise FileFault(
                f"{self.path} is no video that can be read: {error.strerror}."
            ) from None

    @cached_property
    def _stamps(self) -> list[int | None]:
        """Of all its frames, as they are stored."""
        with self._opened() as (file, stream):
            return [
                packet.pts for packet in file.demux(stream) if packet.size and not packet.is_discard
            ]

    @cached_property
    def rate(self) -> float:
        with self._opened() as (_, stream):
            return float(stream.average_rate or stream.guessed_rate or USUAL_RATE) / self.every

    def __len__(self) -> int:
        with suppress(FileFault):  # reading it will tell
            return math.ceil(len(self._stamps) / self.every)
        return 1

    def __iter__(self) -> Iterator[Frame]:
        given, number = 0, -1
        with self._opened() as (file, stream):
            for number, time, frame in self._numbered(file, stream):
                given += 1
                if number % self.every == 0:
                    upright = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    yield Frame(np.ascontiguousarray(upright), self.path, number, round(time, 6))
            declared = 0 if "mp4" in file.format.name else stream.frames  # it lists cut frames too
        if not given:
            raise FileFault(f"{self.path} has no frame that can be decoded. Convert it to H.264.")
        if lost := max(declared, len(self._stamps), number + 1) - given:
            warn(f"{lost:,} frames of {self.path} are damaged or missing, and are left out.")

    def _numbered(self, file: Any, stream: Any) -> Iterator[tuple[int, float, Any]]:
        stamps = sorted(each for each in self._stamps if each is not None)
        step, number, start = 1 / (self.rate * self.every), -1, None
        # AVI and MPEG count frames at a fixed rate, and may stamp only some of them.
        is_stamped = len(stamps) == len(self._stamps) and file.format.name not in ("avi", "mpeg")
        # A format without a list of its frames loses damaged ones without a trace.
        numbers = np.arange(len(stamps)) if stream.frames else _with_holes(stamps)
        for packet_frames in map(_decoded, file.demux(stream)):
            for frame in packet_frames:
                if is_stamped and frame.pts is not None:
                    place = min(bisect_left(stamps, frame.pts), len(stamps) - 1)
                    number = max(number + 1, int(numbers[place]))
                    yield number, float((frame.pts - stamps[0]) * stream.time_base), frame
                    continue
                stamp = frame.dts if file.format.name == "avi" else frame.pts
                if stamp is not None:
                    now = float(stamp * stream.time_base)
                    start = now - (number + 1) * step if start is None else start
                    number = max(number, round((now - start) / step) - 1)
                number += 1
                yield number, number * step, frame


def _with_holes(stamps: list[int]) -> np.ndarray:
    """The frames' numbers. At a steady rate, a longer pause stands for frames that are lost."""
    if len(pauses := np.diff(stamps)) and (usual := np.median(pauses)) > 0:
        steps = (pauses / usual).round().astype(int)
        if np.mean(steps == 1) >= STEADY_FROM:
            return np.concatenate([[0], steps.clip(1).cumsum()])
    return np.arange(len(stamps))


def _decoded(packet: Any) -> list[Any]:
    import av

    with suppress(av.FFmpegError):
        return packet.decode()
    return []


class Stack:
    """The pages of a TIFF or a GIF, as the frames of a film."""

    def __init__(self, path: str, pages: list[int], every: int = 1) -> None:
        self.path, self._pages = path, list(enumerate(pages))[::every]

    @classmethod
    def of(cls, path: str, every: int = 1) -> "Stack | None":
        """None for a single image, and for a file whose fault reading it will tell."""
        if not path.lower().endswith((".tif", ".tiff", ".gif")):
            return None
        with suppress(Exception), Image.open(path) as image:
            return cls(path, pages, every) if len(pages := pages_of(image)) > 1 else None
        return None

    def __len__(self) -> int:
        return len(self._pages)

    def __iter__(self) -> Iterator[Frame]:
        with Image.open(self.path) as image:
            for number, page in self._pages:
                yield Frame(read_page(image, page, self.path), self.path, number, None)


def _close_quietly(file: Any) -> None:
    """After a fault, closing fails again."""
    with suppress(OSError, ValueError):
        file.close()


class VideoWriter:
    """H.264 in an MP4 file, as large as its first frame. It appears whole, as it is closed."""

    def __init__(self, path: Path, rate: float) -> None:
        self.path, self.rate = path, rate
        self._open, self._frames, self._last = ExitStack(), 0, -1
        self._stream: Any = None

    def add(self, rgb: np.ndarray, time: float | None = None) -> None:
        import av

        even = np.pad(rgb, ((0, len(rgb) % 2), (0, rgb.shape[1] % 2), (0, 0)), "edge")
        with self._writing():
            stream = self._stream or self._start(even.shape[1], len(even))
            frame = av.VideoFrame.from_ndarray(even, "rgb24").reformat(
                stream.width, stream.height, "yuv420p", dst_colorspace="ITU709"
            )
            seconds = self._frames / self.rate if time is None else time
            self._frames, self._last = self._frames + 1, max(self._last + 1, round(seconds / TICK))
            frame.pts, frame.time_base = self._last, TICK
            stream.container.mux(stream.encode(frame))

    def _start(self, width: int, height: int) -> Any:
        import av

        partial = self._open.enter_context(written_whole(self.path))
        file = av.open(str(partial.absolute()), "w", format="mp4")
        self._open.callback(_close_quietly, file)
        stream = self._stream = file.add_stream("h264", Fraction(self.rate).limit_denominator(1001))
        stream.width, stream.height, stream.pix_fmt = width, height, "yuv420p"
        # Without these a player guesses the colours by the film's size: BT.709, limited range.
        context = stream.codec_context
        context.colorspace = context.color_primaries = context.color_trc = context.color_range = 1
        context.time_base = TICK
        return stream

    def close(self) -> None:
        with self._writing():
            if stream := self._stream:
                stream.container.mux(stream.encode())
                stream.container.close()
            self._stream = None
            self._open.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        import av

        try:
            yield
        except (av.FFmpegError, OSError) as error:
            self._stream = None
            fault = FileFault(f"Could not write {self.path}: {error.strerror or error}.")
            self._open.__exit__(FileFault, fault, None)  # which removes the partial file
            raise fault from None
