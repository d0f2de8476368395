"""Shot boundaries against PySceneDetect, and change masks against OpenCV's MOG2."""

import tempfile
from functools import partial
from pathlib import Path

import av
import cv2
import films
import markovmesh as mm
import numpy as np
import scenedetect
from common import arguments, header, row, seconds

TOLERANCE = 2
#: The shots of the shared clips begin at these frames.
CLIPS = {"bikes.mp4": [30, 76, 137, 187, 242], "carphone_pristine.mp4": []}
#: The frames that MOG2 is given to settle, which are not scored.
SETTLING = 30


def ours(path: Path) -> list[tuple[int, int]]:
    return [boundary[:2] for boundary in mm.video.find_boundaries(path)]


def theirs(detector: type, path: Path) -> list[tuple[int, int]]:
    return [(start.frame_num,) * 2 for start, _ in scenedetect.detect(str(path), detector())[1:]]


DETECTORS = {
    "markovmesh": ours,
    "ContentDetector": partial(theirs, scenedetect.ContentDetector),
    "AdaptiveDetector": partial(theirs, scenedetect.AdaptiveDetector),
}


def photographs(data: Path) -> list[Path]:
    photos = sorted((data / "corel").rglob("*.jpg"))
    return [photos[index] for index in np.random.default_rng(0).permutation(len(photos))]


def hits(found: list, truth: list) -> tuple[int, int]:
    """The true boundaries within which something was found, and those with both ends right."""
    near = exact = 0
    for start, end, _ in truth:
        near += any(start - TOLERANCE <= a and b <= end + TOLERANCE for a, b in found)
        exact += any(max(abs(a - start), abs(b - end)) <= TOLERANCE for a, b in found)
    return near, exact


def boundaries(data: Path, folder: Path) -> None:
    photos, counts, total = photographs(data), {name: np.zeros(3) for name in DETECTORS}, 0
    for seed in range(4):
        path, truth = folder / f"{seed}.mp4", []
        films.encode(path, films.edited(photos[30 * seed :][:30], 100 + seed, truth))
        total += len(truth)
        for name, detect in DETECTORS.items():
            found = detect(path)
            counts[name] += (len(found), *hits(found, truth))
    header(f"{total} boundaries", "precision", "recall", "F1", "F1, both ends within two frames")
    for name, (found, near, exact) in counts.items():
        row(name, near / found, near / total, *(2 * n / (found + total) for n in (near, exact)))


def clips(data: Path, _: Path) -> None:
    header("clip", "true cuts", *DETECTORS)
    for name, cuts in CLIPS.items():
        found = ([end for _, end in detect(data / "video" / name)] for detect in DETECTORS.values())
        row(name, cuts, *found)


def speed(data: Path, folder: Path) -> None:
    paths = [data / "video" / name for name in CLIPS]
    for size, shots in [((320, 180), 12), ((1280, 720), 3)]:
        paths.append(folder / f"film_{size[0]}x{size[1]}.mp4")
        films.encode(paths[-1], films.edited(photographs(data)[:shots], 0, [], size))
    header("seconds for", "markovmesh", "ContentDetector", "times as fast")
    for path in paths:
        works = (partial(DETECTORS[name], path) for name in ("markovmesh", "ContentDetector"))
        own, peer = (seconds(work, 3) for work in works)
        row(path.name, own, peer, peer / own)


def mog2(frames: list) -> list:
    model = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
    return [cv2.medianBlur(model.apply(frame), 5) > 0 for frame in frames]


def changes(data: Path, folder: Path) -> None:
    photos, errors = photographs(data), {}
    methods = (lambda frames: list(mm.video.find_changes(frames)), mog2)
    for seed in range(6):
        frames, masks = zip(*films.crossing(*photos[2 * seed :][:2], 100 + seed), strict=True)
        truth = np.array(masks[SETTLING:])
        films.encode(folder / "crossing.mp4", frames)
        with av.open(folder / "crossing.mp4") as container:
            decoded = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        grey = [np.ascontiguousarray(frame[..., 1]) for frame in frames]
        for kind, film in {"colour": frames, "grey": grey, "after H.264": decoded}.items():
            found = np.array([method(film)[SETTLING:] for method in methods])
            overlaps = (found & truth).sum(axis=(1, 2, 3)) / (found | truth).sum(axis=(1, 2, 3))
            errors.setdefault(kind, []).append(1 - overlaps)
    header("1 - IoU, mean of 6 scenes", "markovmesh", "MOG2 and median", "ratio", "worst ratio")
    for kind, pairs in errors.items():
        own, peer = np.transpose(pairs)
        row(kind, own.mean(), peer.mean(), own.mean() / peer.mean(), (own / peer).max())
    times = [1000 * seconds(partial(method, frames), 3) / len(frames) for method in methods]
    header("", "markovmesh", "MOG2 and median")
    row("ms per frame of {} x {}".format(*films.SIZE), *times)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (boundaries, clips, speed, changes)}
    options = arguments(__doc__, parts)
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            parts[part](options.data, Path(scratch))
