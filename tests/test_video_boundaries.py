"""`find_boundaries`, on frames and on files."""

import tracemalloc
import wave

import markovmesh as mm
import numpy as np
import pytest
from filming import COLS, ROWS, as_bytes, encode, landscape, shot
from markovmesh import _native
from numpy.testing import assert_allclose

BLACK = np.zeros((ROWS, COLS, 3))


def found(frames, **options):
    return [boundary[:3] for boundary in mm.video.find_boundaries(as_bytes(frames), **options)]


def dissolved(old, new, length):
    shares = np.arange(1, length + 1) / (length + 1)
    mixed = [(1 - a) * x + a * y for a, x, y in zip(shares, old[-length:], new, strict=False)]
    return old[:-length] + mixed + new[length:]


def assert_near(boundaries, expected):
    assert [boundary[2] for boundary in boundaries] == [one[2] for one in expected], boundaries
    assert_allclose([one[:2] for one in boundaries], [one[:2] for one in expected], atol=2)


@pytest.mark.parametrize("lengths", [(20, 15, 20), (1, 9, 1), (10, 4, 10)])
def test_cuts_are_exact(lengths):
    frames = [frame for seed, n in enumerate(lengths) for frame in shot(seed, n, 2 * seed)]
    assert found(frames) == [(at, at, "cut") for at in np.cumsum(lengths[:2])]


@pytest.mark.parametrize("length", [4, 16, 60])
@pytest.mark.parametrize("speeds", [(0, 0), (4, 0), (1, 4)])
def test_dissolves(length, speeds):
    frames = dissolved(shot(1, 20 + length, speeds[0]), shot(2, 20 + length, speeds[1]), length)
    assert_near(found(frames), [(20, 20 + length, "dissolve")])


@pytest.mark.parametrize("pause", [0, 1, 12])
@pytest.mark.parametrize("colour", [0, 255])
def test_a_fade_out_and_in_is_one_boundary(pause, colour):
    blank = [BLACK + colour] * 10
    frames = dissolved(shot(1, 30, 3), blank, 10) + blank[:1] * pause
    frames += dissolved(blank, shot(2, 30), 10)
    assert_near(found(frames), [(20, 40 + pause, "fade")])


def test_a_film_that_opens_and_closes_with_a_fade():
    frames = dissolved(dissolved([BLACK] * 15, shot(1, 50), 10), [BLACK] * 15, 10)
    assert_near(found(frames), [(5, 15, "fade"), (45, 55, "fade")])


@pytest.mark.parametrize(("gain", "offset"), [(1, 90), (2.5, 0), (0, 255), (0, 0)])
@pytest.mark.parametrize("length", [1, 2, 4])
def test_flashes_in_a_pan_are_no_boundaries(gain, offset, length):
    frames = shot(3, 30, 4)
    frames[12 : 12 + length] = [gain * frame + offset for frame in frames[12 : 12 + length]]
    assert found(frames) == []


def test_motion_and_light_are_no_boundaries():
    covered = np.array(shot(1, 30))
    for index, frame in enumerate(covered):
        frame[10:60, max(0, 6 * index - 60) : 6 * index] = (220, 40, 40)
    switched = [frame * (1 if index < 15 else 0.5) for index, frame in enumerate(shot(1, 30, 1))]
    on_twos = np.repeat(shot(1, 15, 8), 2, axis=0)
    whip = shot(1, 20, 16)[:1] * 10 + shot(1, 20, 16)
    noise = np.random.default_rng(0).normal(120, 40, covered.shape)
    for frames in (covered, switched, on_twos, whip, noise):
        assert found(frames) == []


def test_films_with_little_in_them():
    assert found([]) == found(shot(1, 1)) == found([BLACK] * 20) == found([BLACK[:1, :1]] * 3) == []
    assert found([BLACK] * 9 + shot(1, 9) + [BLACK] * 9) == [(9, 9, "cut"), (18, 18, "cut")]
    cards = [BLACK + colour for colour in [(200, 0, 0), (0, 0, 200)] for _ in range(9)]
    assert found(cards) == [(9, 9, "cut")]


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame[..., 1],
        lambda frame: np.pad(frame, ((24, 24), (0, 0), (0, 0))),
        lambda frame: np.pad(frame, ((0, 0), (70, 70), (0, 0))),
        lambda frame: frame / 255,
        lambda frame: frame.astype(np.uint16) + 30000,
        lambda frame: np.where(np.arange(COLS)[:, None] < 20, np.nan, frame),
    ],
    ids=["grey", "letterbox", "pillarbox", "floats", "offset", "missing"],
)
def test_other_kinds_of_frames(change):
    frames = as_bytes(shot(0, 15) + dissolved(shot(1, 36, 3), shot(2, 36), 16))
    boundaries = mm.video.find_boundaries(map(change, frames))
    assert_near(boundaries, [(15, 15, "cut"), (35, 51, "dissolve")])


def test_a_mask_hides_a_cut(tmp_path):
    frames = np.array(shot(1, 20))
    frames[10:, :, 24:] = landscape(2)[:, 24:COLS]
    mask = np.indices((ROWS, COLS))[1] < 22
    assert found(frames) == [(10, 10, "cut")]
    assert found(frames, mask=mask) == []
    assert mm.video.find_boundaries(encode(tmp_path / "a.mp4", frames), mask=mask) == []


@pytest.mark.parametrize("name", ["a.mp4", "http:é 100%d.mkv"])
def test_times_are_the_streams_own(tmp_path, name):
    times = np.cumsum([0, *np.random.default_rng(0).integers(10, 200, 39)])
    path = encode(tmp_path / name, shot(1, 25, 2) + shot(2, 15), times)
    assert mm.video.find_boundaries(path) == [(25, 25, "cut", times[25] / 1000, times[25] / 1000)]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.ts", "libx264"), ("a.h264", "libx264"), ("a.avi", "mpeg4"), ("a.avi", "libx264")],
)
def test_times_count_from_the_start_of_the_file(tmp_path, name, codec):
    path = encode(tmp_path / name, shot(1, 25, 2) + shot(2, 15), codec=codec)
    assert mm.video.find_boundaries(path) == [(25, 25, "cut", 1.0, 1.0)]


def test_frames_have_times_only_with_a_rate():
    frames = as_bytes(shot(1, 10) + shot(2, 10))
    assert mm.video.find_boundaries(frames)[0].start_time is None
    assert mm.video.find_boundaries(frames, frame_rate=20)[0].end_time == 0.5


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})],
)
def test_a_truncated_file_is_refused(tmp_path, name, options):
    frames = [frame for seed in range(8) for frame in shot(seed, 10, 3)]
    path = encode(tmp_path / name, frames, **options)
    assert len(mm.video.find_boundaries(path)) == 7
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ValueError, match=f"{name}.*truncated"):
        mm.video.find_boundaries(path)


def test_files_that_are_no_films(tmp_path):
    assert mm.video.find_boundaries(encode(tmp_path / "one.mp4", shot(1, 1))) == []
    with wave.open(str(tmp_path / "a.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(1600))
    with pytest.raises(ValueError, match="no video stream"):
        mm.video.find_boundaries(tmp_path / "a.wav")
    for content in (b"", b"not a film"):
        (tmp_path / "b.mp4").write_bytes(content)
        with pytest.raises(ValueError, match="not a video"):
            mm.video.find_boundaries(tmp_path / "b.mp4")
    with pytest.raises(FileNotFoundError):
        mm.video.find_boundaries(tmp_path / "absent.mp4")


@pytest.mark.parametrize(
    ("film", "message"),
    [
        (BLACK, "a video has shape"),
        (3, "a path or an iterable"),
        ([BLACK, np.zeros(5)], "frame 1"),
        ([BLACK + np.inf], "frame 0 holds inf"),
    ],
)
def test_bad_frames_are_named(film, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mm.video.find_boundaries(film)


def test_memory_does_not_grow():
    frames, peaks = as_bytes(shot(1, 10, 1)), []
    for length in (20, 260, 700):
        tracemalloc.start()
        mm.video.find_boundaries(frames[abs(index % 18 - 9)] for index in range(length))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


@pytest.mark.parametrize("shift", [(0, 0), (2, -5), (-16, 16), (16, -16)])
@pytest.mark.usefixtures("each_instruction_set")
def test_the_thumbnail_kernel_agrees_with_numpy(shift):
    rng = np.random.default_rng(0)
    world = rng.uniform(20, 230, (100, 100, 3)).astype(np.float32)
    before = world[20:68, 18:82]
    now = 0.5 * np.roll(world, shift, (0, 1))[20:68, 18:82] + rng.random((48, 64, 3), np.float32)
    similarity, moved, energies = _native.Thumbnail(now, 1).register(
        _native.Thumbnail(before, 1), 16
    )
    assert tuple(moved) == shift
    assert similarity > (0.45 if 16 in shift else 0.85)

    def bands(frame):
        mix = np.array([[1 / 3, 1 / 3, 1 / 3], [0.5, 0, -0.5], [-0.25, 0.5, -0.25]])
        x = np.pad(frame @ mix.T, ((20,), (20,), (0,)), constant_values=np.nan)
        for axis in (0, 1):
            x = (np.roll(x, 1, axis) + 2 * x + np.roll(x, -1, axis)) / 4
        taps = [(c, lag, a) for c, lag in [(0, 1), (0, 2), (0, 4), (1, 2), (2, 2)] for a in (1, 0)]
        return np.array(
            [(np.roll(x, n, a) + np.roll(x, -n, a) - 2 * x)[..., c] for c, n, a in taps]
        )

    pair = np.array([np.roll(bands(before), shift, (1, 2)), bands(now)])
    expected = np.nanmean(pair**2 + 0 * pair[::-1], axis=(2, 3))
    assert_allclose(energies, expected, rtol=1e-4)  # single precision
