"""Sudden changes: a flash, after which the shot goes on, and a cut, after which it does not."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from ._views import SAME, View

_LONGEST_FLASH = 5
#: The frames on each side that show how well a shot usually explains itself.
_CONTEXT = 4
#: A change of tones, in levels, that the eye takes for sudden.
_JUMP = 8.0


def without_flashes(views: Iterable[View]) -> Iterator[View]:
    """The frames that are not part of a flash, each with its step from the one before."""
    views = iter(views)
    ahead = deque(islice(views, _LONGEST_FLASH + 2))
    if not ahead:
        return
    yield (last := ahead.popleft())
    while ahead:
        for _ in range(_flash_length(last, ahead)):
            ahead.popleft()
        view = ahead.popleft()
        view.follow(last)
        yield (last := view)
        ahead.extend(islice(views, _LONGEST_FLASH + 1 - len(ahead)))


def _flash_length(last: View, ahead: deque[View]) -> int:
    """After how many frames of other tones the picture of `last` returns; 0 if it does not."""
    if (jump := ahead[0].tone_gap(last)) < max(_JUMP, 2 * last.jump):
        return 0
    for length in range(1, len(ahead)):
        view = ahead[length]
        gap = view.tone_gap(last)
        if gap < 0.5 * jump and view.tone_gap(ahead[length - 1]) > 0.3 * jump:
            is_back = view.after(last).similarity > 0.45
            if is_back or (gap < 0.25 * jump and view.distance(last) < 1.0):
                return length
        jump = max(jump, gap)
    return 0


def with_cuts_marked(views: Iterable[View]) -> Iterator[View]:
    """The same frames, with `is_cut` set on each that begins a shot."""
    window: deque[View | None] = deque([None] * 2 * _CONTEXT, maxlen=2 * _CONTEXT + 1)
    for view in chain(views, [None] * _CONTEXT):
        window.append(view)
        if (middle := window[_CONTEXT]) is None:
            continue
        if middle.step.similarity < SAME:
            frames = list(window)
            before = [other for other in frames[:_CONTEXT] if other]
            after = [other for other in frames[_CONTEXT + 1 :] if other]
            middle.is_cut = _is_cut(before, middle, after)
        yield middle


def _is_cut(before: list[View], view: View, after: list[View]) -> bool:
    """Whether the frame before explains `view` far worse than its neighbours explain each other."""
    last = before[-1]
    others = [other for other in before + after if other.index]
    # The worst neighbour may be another cut. The next is the measure even if frames come twice.
    rank = min(1, len(others) - 1)
    usual_similarity = sorted(other.step.similarity for other in others)[rank] if others else 1.0
    usual_jump = sorted(other.jump for other in others)[-1 - rank] if others else 0.0
    similarity = view.step.similarity
    is_break = similarity < 0.7 * usual_similarity
    is_jump = view.jump > max(_JUMP / 2, 2.5 * usual_jump)
    if not (is_break or is_jump):
        return False
    least, factor = (0.25, 2) if similarity < 0.55 * usual_similarity else (1.0, 5)
    if (excess := view.distance(last) - least) <= 0:
        return False
    pairs = [pair for pair in (before[-2:], [view, *after[:1]]) if len(pair) == 2]
    # Frames that are all but equal need no meshes to say that they are close.
    if not pairs or (excess > factor and any(_are_close(*pair) for pair in pairs)):
        return True
    return any(excess > factor * earlier.distance(later) for earlier, later in pairs)


def _are_close(earlier: View, later: View) -> bool:
    return later.step.similarity > 0.75 and later.tone_gap(earlier) < _JUMP / 2
