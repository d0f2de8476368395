"""`find_changes`, on frames and on files."""

import itertools
from types import SimpleNamespace

import markovmesh as mm
import numpy as np
import pytest
from filming import COLS, ROWS, as_bytes, crossing, encode, shot
from markovmesh import _native
from numpy.testing import assert_allclose, assert_array_equal


def changes(film, **options):
    return np.array(list(mm.video.find_changes(film, **options)))


def noisy(frames, deviation=12):
    return np.array(as_bytes(frames + np.random.default_rng(0).normal(0, deviation, frames.shape)))


def overlap(masks, truth):
    return (masks & truth).sum() / (masks | truth).sum()


@pytest.mark.parametrize(
    "change",
    [
        lambda film: film,
        lambda film: film[..., 1],
        lambda film: film / 255,
        lambda film: film.astype(np.uint16) + 30000,
    ],
    ids=["colour", "grey", "floats", "offset"],
)
def test_an_object_in_noise_under_drifting_light(change):
    frames, truth = crossing()
    masks = changes(change(noisy(frames * np.linspace(0.75, 1.05, 60)[:, None, None, None])))
    assert masks.dtype == bool
    assert not masks[:30].any()
    assert overlap(masks, truth) > 0.95


@pytest.mark.parametrize("deviation", [0, 3, 25])
def test_light_alone_changes_nothing(deviation):
    steps = np.arange(70)[:, None, None, None]
    slope = np.linspace(-1, 1, COLS)[:, None]
    frames = np.array(shot(1, 70)) * (1 + 0.004 * steps * slope) + 0.4 * steps
    frames[45:] *= 0.7
    letterboxed = np.pad(noisy(frames, deviation), ((0,), (12,), (0,), (0,)))
    assert not changes(letterboxed).any()


def test_black_frames_change_nothing():
    frames, truth = crossing()
    frames = noisy(frames, 4)
    frames[:3] = frames[26:28] = 0
    masks = changes(frames)
    assert not masks[:30].any()
    assert overlap(masks, truth) > 0.95


def test_an_object_that_is_there_from_the_start_leaves_no_ghost():
    frames, truth = crossing(40, enters=-5)
    assert overlap(changes(noisy(frames)), truth) > 0.9


def test_what_stays_still_becomes_background():
    frames = np.array(shot(1, 200))
    frames[80:, 20:44, 30:54] = 250
    areas = changes(noisy(frames, 4)).sum(axis=(1, 2))
    assert (areas[80:170] > 500).all()
    assert not areas[190:].any()


def test_an_object_may_fill_half_the_frame_at_once():
    frames = np.array(shot(1, 45))
    frames[30:, :, : COLS // 2] = (230, 40, 40)
    assert overlap(changes(noisy(frames, 5)), frames[..., 0] == 230) > 0.95


def test_an_object_on_black():
    _, truth = crossing()
    assert overlap(changes(np.uint8(200) * truth), truth) > 0.95


def test_another_scene_is_learnt_afresh():
    masks = changes(noisy(np.array(shot(1, 30) + shot(2, 40)), 2))
    assert len(masks) == 70
    assert not masks[42:].any()


def test_masks_come_lazily_and_frames_may_share_a_buffer():
    frames, truth = crossing(40, enters=10, speed=3)
    taken, buffer = itertools.count(), np.empty((ROWS, COLS, 3), np.float32)

    def camera():
        for frame in itertools.cycle(frames):
            next(taken)
            buffer[:] = frame
            yield buffer

    masks = np.array(list(itertools.islice(mm.video.find_changes(camera()), 30)))
    assert next(taken) == 30
    assert overlap(masks, truth[:30]) > 0.95


def test_threads_change_nothing_and_a_mask_is_kept_to():
    frames, truth = crossing()
    frames, watched = noisy(frames), np.indices((ROWS, COLS))[0] < 32
    masks = changes(frames, mask=watched, n_jobs=1)
    assert_array_equal(masks, changes(frames, mask=watched, n_jobs=3))
    assert not masks[:, 32:].any()
    assert overlap(masks, truth & watched) > 0.95


def test_files_are_seen_upright(tmp_path):
    frames, truth = crossing()
    assert overlap(changes(encode(tmp_path / "a.mp4", frames)), truth) > 0.9
    turned = changes(encode(tmp_path / "b.mp4", frames, rotation=90))
    assert overlap(turned, np.rot90(truth, axes=(1, 2))) > 0.9


def test_large_frames_give_masks_of_their_own_size():
    frames = np.full((5, 601, 901), 90, np.uint8)
    frames[4, 300:400, 500:700] = 200
    assert overlap(changes(frames), frames > 90) > 0.95


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (17, 23)])
@pytest.mark.parametrize("value", [0, 0.5, np.nan])
@pytest.mark.parametrize("length", [1, 3])
def test_films_with_little_in_them(shape, value, length):
    masks = changes([np.full(shape, value)] * length)
    assert masks.shape == (length, *shape)
    assert not masks.any()


def test_frames_must_have_one_size():
    assert not len(changes([]))
    with pytest.raises(ValueError, match=r"frame 1 has the size \(8, 9\)"):
        changes([np.zeros((8, 8)), np.zeros((8, 9))])


@pytest.mark.parametrize("cols", [7, 8, 17])
@pytest.mark.usefixtures("each_instruction_set")
def test_the_background_kernel_agrees_with_numpy(cols):
    rng = np.random.default_rng(0)
    scene = rng.uniform(50, 200, (5, cols, 3)).astype(np.float32)
    frame = scene + rng.normal(0, 15, scene.shape).astype(np.float32)
    terms = np.eye(7)[0] + rng.normal(0, 0.03, (3, 7))
    noise, contrast = np.array([40.0, 60, 80]), np.array([900.0, 300, 200])
    light = SimpleNamespace(terms=terms, white=255, level=1, noise=noise, contrast=contrast)
    background = _native.Background(scene, np.full((5, cols), 9, np.float32))
    scores = background.score(frame, light)[0]

    y, x = np.meshgrid(*((2 * np.arange(n) + 1) / n - 1 for n in (5, cols)), indexing="ij")
    gains = np.dstack([x**0, x, y, x * x, x * y, y * y]) @ terms[:, :6].T
    residuals = frame - gains * scene - terms[:, 6]
    mixed = residuals @ np.array([[1 / 3, 1 / 3, 1 / 3], [0.5, 0, -0.5], [-0.25, 0.5, -0.25]]).T
    narrow, wide = (-(mixed**2 / v + np.log(v)).sum(-1) / 2 for v in (noise, noise + contrast))
    expected = np.log(0.02 + 0.98 * np.exp(np.minimum(wide - narrow, 7)))
    assert_allclose(scores[..., 1] - scores[..., 0], expected, atol=1e-3)  # single precision

    labels = rng.integers(2, size=(5, cols), dtype=np.int16)
    background.learn(labels, light)
    learnt = scene + (labels == 0)[..., None] * residuals / np.maximum(gains, 1) / 10
    means = background.means(np.arange(5 * cols, dtype=np.uint32))
    assert_allclose(means, learnt.reshape(-1, 3), rtol=1e-5)
