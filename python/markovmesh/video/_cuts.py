"""Sudden changes: a flash, after which the shot goes on, and a cut, after which it does not."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from ._frame_features import SAME_SHOT, FrameFeatures

_MAX_FLASH_FRAMES = 5
#: The frames on each side that show how well a shot usually explains itself.
_NEIGHBOURS = 4
#: The least colour distance, in levels, of a sudden change.
_JUMP = 8.0


def without_flashes(frames: Iterable[FrameFeatures]) -> Iterator[FrameFeatures]:
    """The frames that are not part of a flash, each registered to the one before."""
    frames = iter(frames)
    ahead = deque(islice(frames, _MAX_FLASH_FRAMES + 2))
    if not ahead:
        return
    yield (last := ahead.popleft())
    while ahead:
        for _ in range(_flash_length(last, ahead)):
            ahead.popleft()
        frame = ahead.popleft()
        frame.follow(last)
        yield (last := frame)
        ahead.extend(islice(frames, _MAX_FLASH_FRAMES + 1 - len(ahead)))


def _flash_length(last: FrameFeatures, ahead: deque[FrameFeatures]) -> int:
    """After how many frames of other colours the picture of `last` returns; 0 if it does not."""
    if (jump := ahead[0].colour_distance(last)) < max(_JUMP, 2 * last.jump):
        return 0
    for length in range(1, len(ahead)):
        frame = ahead[length]
        gap = frame.colour_distance(last)
        if gap < 0.5 * jump and frame.colour_distance(ahead[length - 1]) > 0.3 * jump:
            is_back = frame.register(last).similarity > 0.45
            if is_back or (gap < 0.25 * jump and frame.distance(last) < 1.0):
                return length
        jump = max(jump, gap)
    return 0


def with_cuts_marked(frames: Iterable[FrameFeatures]) -> Iterator[FrameFeatures]:
    """The same frames, with `is_cut` set on each that begins a shot."""
    window: deque[FrameFeatures | None] = deque(
        [None] * 2 * _NEIGHBOURS, maxlen=2 * _NEIGHBOURS + 1
    )
    for frame in chain(frames, [None] * _NEIGHBOURS):
        window.append(frame)
        if (middle := window[_NEIGHBOURS]) is None:
            continue
        if middle.motion.similarity < SAME_SHOT:
            around = list(window)
            before = [other for other in around[:_NEIGHBOURS] if other]
            after = [other for other in around[_NEIGHBOURS + 1 :] if other]
            middle.is_cut = _is_cut(before, middle, after)
        yield middle


def _is_cut(before: list[FrameFeatures], frame: FrameFeatures, after: list[FrameFeatures]) -> bool:
    """Whether its predecessor explains `frame` far worse than neighbours explain each other."""
    last = before[-1]
    others = [other for other in before + after if other.index]
    # The worst neighbour may be another cut. The next is the measure even if frames come twice.
    rank = min(1, len(others) - 1)
    usual_similarity = sorted(other.motion.similarity for other in others)[rank] if others else 1.0
    usual_jump = sorted(other.jump for other in others)[-1 - rank] if others else 0.0
    similarity = frame.motion.similarity
    is_break = similarity < 0.7 * usual_similarity
    is_jump = frame.jump > max(_JUMP / 2, 2.5 * usual_jump)
    if not (is_break or is_jump):
        return False
    least, factor = (0.25, 2) if similarity < 0.55 * usual_similarity else (1.0, 5)
    if (excess := frame.distance(last) - least) <= 0:
        return False
    pairs = [pair for pair in (before[-2:], [frame, *after[:1]]) if len(pair) == 2]
    # Frames that are all but equal need no meshes to say that they are close.
    if not pairs or (excess > factor and any(_are_close(*pair) for pair in pairs)):
        return True
    return any(excess > factor * earlier.distance(later) for earlier, later in pairs)


def _are_close(earlier: FrameFeatures, later: FrameFeatures) -> bool:
    return later.motion.similarity > 0.75 and later.colour_distance(earlier) < _JUMP / 2
