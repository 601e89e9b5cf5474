import re
import resource
from fractions import Fraction

import av
import numpy as np
import pytest

from reot_mm.data.video import Video, VideoWriter
from reot_mm.errors import FileFault
from tests.helpers import browser_at


def numbered(number):
    """Stripes that spell it in binary, beside a colour."""
    bits = np.array([255 * (number >> bit & 1) for bit in range(6)], np.uint8)
    frame = np.tile(np.append(bits, [0, 0]).repeat(16)[:, None], (48, 1, 3)).astype(np.uint8)
    frame[:, 96:] = (200, 30, 60)
    return frame


def number_in(rgb):
    return sum(int(rgb[24, 16 * bit + 8, 1] > 127) << bit for bit in range(6))


def write(path, codec, rate, stamps=range(30), **options):
    with av.open(str(path), "w") as file:
        stream = file.add_stream(codec, rate, options, width=128, height=48)
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for number, stamp in enumerate(stamps):
            frame = av.VideoFrame.from_ndarray(numbered(number), "rgb24")
            frame.pts = stamp
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "codec", "rate", "options"),
    [
        ("a.mp4", "h264", Fraction(30000, 1001), {}),
        ("a.avi", "mpeg4", 25, dict(bf="2")),
        ("a.avi", "mjpeg", 10, {}),
        ("a.mpg", "mpeg2video", 25, dict(bf="2")),
        ("a.ts", "h264", 50, {}),
        ("a.webm", "libvpx-vp9", 240, {}),
    ],
)
def test_numbers_times_and_colours(tmp_path, name, codec, rate, options):
    frames = list(video := Video(write(tmp_path / name, codec, rate, **options), every=2))
    assert [x.number for x in frames] == [number_in(x.rgb) for x in frames] == [*range(0, 30, 2)]
    assert [x.time for x in frames] == pytest.approx(np.arange(0, 30, 2) / float(rate), abs=1e-3)
    assert len(video) == 15 and frames[-1].rgb[24, 112] == pytest.approx([200, 30, 60], abs=6)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_rate_keeps_its_times_also_when_it_is_written(tmp_path, name):
    stamps = [*range(10), *range(10, 70, 6)]
    frames = list(Video(write(tmp_path / name, "h264", 30, stamps)))
    writer = VideoWriter(tmp_path / "drawn.mp4", 30)
    for frame in frames:
        writer.add(frame.rgb, frame.time)
    writer.close()
    for own in (frames, list(Video(tmp_path / "drawn.mp4"))):
        assert [x.number for x in own] == [number_in(x.rgb) for x in own] == [*range(20)]
        assert [x.time for x in own] == pytest.approx(np.array(stamps) / 30, abs=1e-3)


@pytest.mark.parametrize("name", ["a.avi", "a.mov", "a.mkv"])
def test_frames_after_a_damaged_one_keep_their_numbers(tmp_path, name):
    contents = bytearray((path := write(tmp_path / name, "mjpeg", 10)).read_bytes())
    start, end = [each.start() for each in re.finditer(b"\xff\xd8", contents)][15:17]
    contents[start - 8 : end - 20] = bytes(end - start - 12)
    path.write_bytes(contents)
    frames = list(Video(path))
    assert frames[-1].number == 29 and len(frames) < 30
    assert all(x.number == number_in(x.rgb) == round(10 * x.time) for x in frames)


def test_a_phones_film_is_upright(tmp_path):
    contents = (path := write(tmp_path / "a.mp4", "h264", 25)).read_bytes()
    start = contents.index(b"tkhd") + 44
    clockwise = np.array([0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30], ">i4").tobytes()
    path.write_bytes(contents[:start] + clockwise + contents[start + 36 :])
    assert number_in(np.rot90(list(Video(path))[5].rgb)) == 5


def test_a_browser_plays_the_written_film_in_its_colours(tmp_path):
    writer = VideoWriter(tmp_path / "a.mp4", 119.937)
    for _ in range(3):
        writer.add(np.full((721, 1281, 3), (200, 30, 60), np.uint8))
    writer.close()
    (page := tmp_path / "page.html").write_text("<canvas></canvas>")
    script = """
        const [bytes, done] = arguments, video = document.createElement('video');
        video.onerror = () => done(null);
        video.onended = () => {
            const canvas = document.querySelector('canvas').getContext('2d');
            canvas.drawImage(video, 0, 0);
            done([...canvas.getImageData(9, 9, 1, 1).data]);
        };
        video.muted = true;
        video.src = URL.createObjectURL(new Blob([new Uint8Array(bytes)], {type: 'video/mp4'}));
        video.play();
    """
    with browser_at(page) as browser:
        colour = browser.execute_async_script(script, list((tmp_path / "a.mp4").read_bytes()))
    assert colour == pytest.approx([200, 30, 60, 255], abs=6)


def test_a_film_that_does_not_fit_the_disk_is_an_error_and_leaves_nothing(tmp_path):
    writer, limits = VideoWriter(tmp_path / "a.mp4", 25), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(FileFault, match=r"Could not write .*a\.mp4"):
            writer.add(numbered(0))
            writer.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
