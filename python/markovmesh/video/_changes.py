"""`find_changes`: what differs from the background of a fixed camera."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from .._base import threads
from .._base.types import Mask
from .._input.image import ImageLike
from .._input.options import ChannelAxis, ReadOptions
from .._io import Channels
from .._models.tree_prior import MeanFieldCrf, TreePrior
from .._tiling.upsample import nearest
from . import _frames
from ._frames import Frame, Size, VideoLike
from ._illumination import IlluminationEstimator

#: Larger frames are scaled down by a whole factor.
_MAX_SITES = 1 << 19
#: The frames that give the first background, and so the most that are read ahead.
_INITIAL_FRAMES = 24
_TREES = 4
#: The CRF's Potts weights, by the squared distance between two sites.
_POTTS = {1: 1.5, 2: 1.0, 4: 0.5, 5: 0.5}
#: [parent, state], for background and change
_TRANSITIONS = np.array([[0.9998, 0.0002], [0.001, 0.999]])
#: If the background fails nearly everywhere for this many frames, the scene is another one.
_MAX_LOST_FRAMES = 8


def find_changes(
    path_or_frames: VideoLike,
    *,
    mask: ImageLike | None = None,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    channel: Channels = None,
    n_jobs: int | None = None,
) -> Iterator[Mask]:
    """For each frame of a fixed camera, a boolean mask of what is not the background.

    The masks come lazily, at the frames' size, and memory does not grow with the video's length.
    The background follows changes of light, and takes in whatever stays still for 100 frames.

    Parameters
    ----------
    path_or_frames
        A video file, which needs the `video` extra; a time-lapse; or any iterable of grey or RGB
        images.
    mask
        True at the pixels to watch, in every frame.
    channel_axis
        Where a frame's channels are.
    axes, channel
        The axes of a time-lapse, from TCYX, if it does not name them; and its channels to use.
    n_jobs
        Threads to use; None means every core. It never changes a result.
    """
    frames = _frames.read(
        path_or_frames, _working_size, mask=mask, options=ReadOptions(channel_axis, axes, channel)
    )
    return _each_within_limit(_masks(_of_one_size(frames)), n_jobs)


def _each_within_limit(masks: Iterator[Mask], n_jobs: int | None) -> Iterator[Mask]:
    # The limit must not stay in force while the caller works between two masks.
    while True:
        with threads.limit(n_jobs):
            mask = next(masks, None)
        if mask is None:
            return
        yield mask


def _working_size(size: Size) -> Size:
    factor = math.ceil(math.sqrt(size[0] * size[1] / _MAX_SITES))
    return -(-size[0] // factor), -(-size[1] // factor)


def _of_one_size(frames: Iterable[Frame]) -> Iterator[Frame]:
    size = None
    for index, frame in enumerate(frames):
        if frame.full_size != (size := size or frame.full_size):
            raise ValueError(
                f"frame {index} has the size {frame.full_size}, but the first has {size}; "
                "give frames of one size"
            )
        yield frame


def _masks(frames: Iterator[Frame]) -> Iterator[Mask]:
    while initial := deque(islice(frames, _INITIAL_FRAMES)):
        subtractor = _BackgroundSubtractor(list(initial))
        while initial or subtractor.frames_lost < _MAX_LOST_FRAMES:
            if (frame := initial.popleft() if initial else next(frames, None)) is None:
                return
            yield _at_full_size(subtractor.apply(frame), frame)


class _BackgroundSubtractor:
    """The background of one scene, and the tree HMM that separates changes from noise."""

    def __init__(self, initial: list[Frame]) -> None:
        self._estimator = IlluminationEstimator(initial)
        self._background = self._estimator.first_background(initial)
        shares = np.array([_TRANSITIONS[1, 0], _TRANSITIONS[0, 1]])
        prior = TreePrior.given(np.stack([_TRANSITIONS] * 2), shares / shares.sum())
        self._prior = replace(prior, crf=MeanFieldCrf.potts(_POTTS))
        self.frames_lost = 0
        # A pass backwards corrects the median where something lingered, and learns the noise.
        for frame in reversed(initial):
            self.apply(frame)

    def apply(self, frame: Frame) -> Mask:
        light = self._estimator.estimate(frame, self._background)
        scores = self._background.score(frame.pixels, light)
        prior = replace(self._prior, emission_weight=light.weight)
        (((labels,), _),) = prior.infer([scores], trees=_TREES, seed=0)
        self._background.learn(labels, light)
        changed: Mask = labels > 0
        self._estimator.avoid(changed)
        is_lost = self._estimator.is_lost or np.count_nonzero(changed) > 0.8 * changed.size
        self.frames_lost = self.frames_lost + 1 if is_lost else 0
        return changed


def _at_full_size(changed: Mask, frame: Frame) -> Mask:
    changed = nearest(
        changed, frame.full_size, lambda _, n, of: (2 * np.arange(n) + 1) * of // (2 * n)
    )
    return changed if frame.valid is None else changed & frame.valid
