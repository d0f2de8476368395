"""Video files as cameras and editors write them."""

import json
from fractions import Fraction

import markovmesh as mm
import numpy as np
import pytest
from filming import COLS, ROWS, as_bytes, crossing, encode, shot
from markovmesh._cli import main
from markovmesh._io.video_frames import FrameConverter
from markovmesh._io.video_reader import decode
from numpy.testing import assert_allclose, assert_array_equal

av = pytest.importorskip("av")


def write(
    path, frames, source="rgb24", stored="yuv444p", codec="libx264", rate=25, start=0, prepare=None
):
    with av.open(f"file:{path}", "w") as container:
        stream = container.add_stream(codec, rate, {"crf": "0"} if codec == "libx264" else {})
        stream.codec_context.height, stream.codec_context.width = (
            frames[0].shape[-2:] if "yuv" in source else frames[0].shape[:2]
        )
        stream.codec_context.pix_fmt = stored
        if prepare:
            prepare(stream)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, source)
            frame.pts, frame.time_base = start + index, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def first_picture(path):
    frame, _ = next(decode(path))
    convert = FrameConverter(frame, path)
    return convert.picture(frame, convert.size)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("flip", ["hflip", "vflip", None])
def test_every_display_matrix_is_applied(tmp_path, turns, flip):
    (picture,) = as_bytes(shot(1, 1))
    flips = {flip: True} if flip else {}
    path = write(
        tmp_path / "a.mp4", [picture], prepare=lambda s: s.set_display_rotation(90 * turns, **flips)
    )
    # PyAV turns the picture anticlockwise, and then flips it.
    expected = np.flip(np.rot90(picture, turns), {"hflip": 1, "vflip": 0, None: ()}[flip])
    assert_allclose(first_picture(path), expected, atol=4)


def test_the_overlay_of_a_turned_video_has_its_pixels_turned(tmp_path):
    def prepare(stream):
        stream.set_display_rotation(90)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    path = write(tmp_path / "a.mp4", as_bytes(shot(1, 3)), prepare=prepare)
    assert main(["changes", str(path), "--overlay", str(tmp_path / "b.mp4")]) == 0
    with av.open(tmp_path / "b.mp4") as file:
        stream = file.streams.video[0]
        assert (
            stream.codec_context.height,
            stream.codec_context.width,
            float(stream.sample_aspect_ratio),
        ) == (
            COLS,
            ROWS,
            0.75,
        )


@pytest.mark.parametrize(
    ("stored", "gain", "offset"),
    [
        ("gray16le", 16, 0),
        ("gray16le", 2, 7000),
        ("gray12le", 16, 0),
        ("gbrp16le", 4, 0),
        ("yuv444p16le", 16, 0),
    ],
)
def test_few_bits_in_many_show_their_changes_and_cuts(tmp_path, stored, gain, offset):
    def written(frames):
        deep = [np.uint16(frame[..., 1] * gain + offset) for frame in frames]
        return write(tmp_path / "a.mkv", deep, "gray16le", stored, "ffv1")

    frames, truth = crossing(45)
    found = np.array(list(mm.video.find_changes(written(frames))))
    assert (found & truth).sum() / (found | truth).sum() > 0.9
    assert first_picture(tmp_path / "a.mkv").max() > 250
    assert [one.start for one in mm.video.find_boundaries(written(shot(1, 9) + shot(2, 9)))] == [9]


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
@pytest.mark.parametrize("start", [0, 25_000])
def test_times_run_on_through_a_join(tmp_path, codec, start):
    parts = [(shot(1, 25), 0), (shot(2, 10) + shot(3, 10), start)]
    path = tmp_path / "a.ts"
    options = {"stored": "yuv420p", "codec": codec}
    path.write_bytes(
        b"".join(write(path, as_bytes(f), start=at, **options).read_bytes() for f, at in parts)
    )
    assert [one.start_time for one in mm.video.find_boundaries(path)] == [1.0, 1.4]


@pytest.mark.parametrize("length", [7, 8, 28])
def test_times_and_timecodes_are_never_after_their_frame(tmp_path, capsys, length):
    rate = Fraction(24000, 1001)
    path = write(tmp_path / "a.mp4", as_bytes(shot(1, length) + shot(2, 6)), rate=rate)
    assert main(["cuts", str(path), "--json"]) == 0
    (cut,) = json.loads(capsys.readouterr().out)["results"][0]["boundaries"]
    assert 0 <= length / rate - Fraction(cut["start_timecode"][-6:]) < 1e-3
    assert 0 <= length / rate - Fraction(str(cut["start_time"])) < 1e-6


def with_matrix(code):
    return lambda stream: setattr(stream.codec_context, "colorspace", code)


def test_ycgco_has_its_colours(tmp_path):
    (picture,) = as_bytes(shot(1, 1))
    to_ycgco = np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4
    planes = np.rint(picture @ to_ycgco.T * (219 / 255) + [16, 128, 128]).astype(np.uint8)
    path = write(
        tmp_path / "a.mp4", [planes.transpose(2, 0, 1).copy()], "yuv444p", prepare=with_matrix(8)
    )
    assert_allclose(first_picture(path), picture, atol=4)


def test_other_colour_spaces_are_read_or_named(tmp_path):
    (planes,) = [frame.transpose(2, 0, 1).copy() for frame in as_bytes(shot(1, 1))]
    paths = {
        code: write(
            tmp_path / f"{code}.mkv", [planes], "yuv444p", codec="ffv1", prepare=with_matrix(code)
        )
        for code in (9, 10, 14)
    }
    assert_array_equal(first_picture(paths[10]), first_picture(paths[9]))
    with pytest.raises(ValueError, match=r"14\.mkv has a colour space"):
        mm.video.find_boundaries(paths[14])


def test_a_title_in_another_encoding_is_no_obstacle(tmp_path):
    path = encode(tmp_path / "a.mkv", shot(1, 6) + shot(2, 6))
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe9\xe9f"))
    assert [one.start for one in mm.video.find_boundaries(path)] == [6]


@pytest.mark.parametrize(
    ("name", "options"), [("a.mkv", {}), ("a.ts", {"mpegts_start_pid": "300"})]
)
def test_a_second_recording_in_the_file_is_read_too(tmp_path, name, options):
    path = tmp_path / name
    first = encode(path, shot(1, 25)).read_bytes()
    path.write_bytes(first + encode(path, shot(2, 10) + shot(3, 10), **options).read_bytes())
    # Where the stream is renumbered, FFmpeg loses the frame at the join.
    assert_allclose([one.start_time for one in mm.video.find_boundaries(path)], [1, 1.4], atol=0.05)
