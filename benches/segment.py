"""`segment` and `smooth`, untuned, against graph cuts and other peers tuned on the answer."""

from pathlib import Path

import markovmesh as mm
import numpy as np
import scenes
from common import arguments, header, matched_error, row, seconds
from conditions import brain_slices, overlap
from scipy.special import softmax
from scipy.stats import gmean


def noisy_scenes(folder: Path) -> None:
    header("scene", "classes", "noise", "segment, % wrong", "mixture and cut", "smooth", "cut")
    ratios = []
    for kind, classes, noise, truth, image in scenes.noisy_scenes(seed=7):
        logs = -((image[..., None] - np.arange(classes)) ** 2) / (2 * noise**2)
        priors = np.log(np.bincount(truth.ravel()) / truth.size)
        chances = softmax(logs + priors, axis=-1)
        errors = (
            matched_error(mm.segment(image, classes), truth),
            scenes.mixture_and_cut_error(image, classes, truth),
            matched_error(mm.smooth(chances).argmax(axis=-1), truth),
            min(scenes.tuned_cut_error(costs, truth) for costs in (-logs, -logs - priors)),
        )
        row(kind, classes, noise, *(100 * error for error in errors))
        ratios.append((errors[0] / errors[1], errors[2] / errors[3]))
    header("error over the peer's", "segment", "smooth")
    row("geometric mean", *gmean(ratios))
    row("worst scene", *np.max(ratios, axis=0))


def other_scenes(folder: Path) -> None:
    header("case", "measured")
    rng = np.random.default_rng(7)
    truth = scenes.cells((384, 384), 2, 0.02, rng)
    logs = -2 * ((truth + rng.normal(0, 0.5, truth.shape))[..., None] - np.arange(2)) ** 2
    found = mm.smooth(softmax(logs + np.log([0.98, 0.02]), axis=-1))[..., 1] > 0.5
    row("smooth on a class that covers 2%: IoU", overlap(found, truth == 1))
    hits = []
    for pattern in (scenes.blobs, scenes.terraces):
        for classes in range(2, 8):
            truth = pattern((256, 256), classes, 8, rng)
            model = mm.TreeHMM("auto").fit(truth + rng.normal(0, 0.4, truth.shape))
            hits.append(model.n_states_ == classes)
    row('"auto" finds the number of classes', f"{sum(hits)} of {len(hits)}")
    truth = scenes.blobs((48, 96, 96), 3, 4, rng)
    volume = truth + rng.normal(0, 0.8, truth.shape)
    whole = matched_error(mm.segment(volume, 3, channel_axis=None), truth)
    sliced = matched_error(np.stack(mm.segment(list(volume), 3)), truth)
    row("a volume's error over that slice by slice", whole / sliced)


def brain(folder: Path) -> None:
    from dipy.segment.tissue import TissueClassifierHMRF
    from sklearn.cluster import KMeans

    header("BrainWeb, added noise", "segment, % wrong", "k-means", "DIPY at its best beta")
    rng = np.random.default_rng(7)
    for noise in (0, 10, 20):
        errors = []
        for image, truth, inside in brain_slices(folder):
            image, answer = image + rng.normal(0, noise, image.shape), truth[inside]
            results = [
                mm.segment(image, 3, mask=inside)[inside],
                KMeans(3, random_state=0).fit_predict(image[inside][:, None]),
            ]
            # DIPY takes a volume in which zero is the background.
            box = np.ix_(inside.any(axis=1), inside.any(axis=0))
            volume = np.where(inside, np.maximum(image, 1), 0)[box][..., None]
            for beta in (0.01, 0.1, 0.3, 1.0):
                labels = TissueClassifierHMRF(verbose=False).classify(volume, 3, beta, max_iter=20)[
                    1
                ]
                results.append(labels[..., 0][inside[box]].astype(int))
            errors.append([matched_error(labels, answer) for labels in results])
        ours, kmeans, *dipy = 100 * np.mean(errors, axis=0)
        row(noise, ours, kmeans, min(dipy))


def speed(folder: Path) -> None:
    header("512 x 512 RGB, 10 states", "segment, ms", "mixture and one cut, ms", "times faster")
    for path in sorted((folder / "photos").iterdir()):
        image = mm.read_image(path)[:512, :512]
        ours = seconds(lambda image=image: mm.segment(image, 10))
        peer = seconds(
            lambda image=image: scenes.graph_cut(scenes.mixture_costs(image.astype(float), 10), 1),
            1,
        )
        row(path.stem, round(1000 * ours), round(1000 * peer), peer / ours)


PARTS = {part.__name__: part for part in (noisy_scenes, other_scenes, brain, speed)}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS)
    for name in options.parts:
        PARTS[name](options.data)
