"""MeshHMM beside k-means and a Gaussian mixture, on the photographs in DATA/photos and others."""

import warnings
from functools import partial

import cv2
import markovmesh as mm
import numpy as np
from common import arguments, colour_images, header, opencv_kmeans, row, seconds
from scipy.stats import gmean
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

STATES = 10


def photographs(data):
    photos = {p.stem: mm.read_image(p)[:512, :512] for p in sorted((data / "photos").iterdir())}
    name, last = list(photos.items())[-1]
    noise = np.random.default_rng(0).normal(0, 40, last.shape)
    return {**photos, f"{name} + noise": np.clip(last + noise, 0, 255).astype(np.uint8)}


def pixels(image):
    return image.reshape(image.shape[0] * image.shape[1], -1).astype(np.float32)


def best_log_prob(image, labels):
    """Per site, under the mesh with diagonal Gaussians that suits these labels best."""
    values, total = pixels(image).astype(np.float64), 0.0
    for state in np.unique(labels):
        own = values[labels.ravel() == state]
        # Whole-number pixels are spread over one level at least.
        total -= len(own) * np.log(2 * np.pi * np.e * (own.var(axis=0) + 1 / 12)).sum() / 2
    padded = np.pad(labels, ((1, 0), (1, 0)), constant_values=STATES)
    counts = np.zeros((STATES + 1, STATES + 1, STATES))
    np.add.at(counts, (padded[1:, :-1], padded[:-1, 1:], labels), 1)
    chances = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    return (total + counts[counts > 0] @ np.log(chances[counts > 0])) / labels.size


def opencv(data):
    header(
        "images", "MeshHMM, ms", "cv2.kmeans, ms", "times faster", "least", "gain per site, nats"
    )

    def peer(image):
        cv2.setRNGSeed(0)
        return opencv_kmeans(image, STATES)

    for name, images in colour_images(data).items():
        ours = np.array([seconds(partial(mm.MeshHMM(STATES).fit_predict, it)) for it in images])
        theirs = np.array([seconds(partial(peer, it), 3) for it in images])
        gains = [
            best_log_prob(it, mm.MeshHMM(STATES).fit_predict(it))
            - best_log_prob(it, peer(it).reshape(it.shape[:2]))
            for it in images
        ]
        ratios = theirs / ours
        row(
            name,
            gmean(ours) * 1e3,
            gmean(theirs) * 1e3,
            gmean(ratios),
            ratios.min(),
            np.mean(gains),
        )


def small(data):
    header("64x64 crops of", "MeshHMM(8), ms", "KMeans(8), ms", "ratio", "largest")
    for name, images in colour_images(data).items():
        crops = [it[at : at + 64, at : at + 64].copy() for it in images for at in (150, 300)]
        peer = KMeans(8, random_state=0)
        ours = np.array([seconds(partial(mm.MeshHMM(8).fit_predict, it), 15) for it in crops])
        theirs = np.array([seconds(partial(peer.fit_predict, pixels(it)), 15) for it in crops])
        ratios = ours / theirs
        row(name, gmean(ours) * 1e3, gmean(theirs) * 1e3, gmean(ratios), ratios.max())


def kmeans(data):
    header("image", "MeshHMM, ms", "KMeans, ms", "times faster", "gain per site, nats")
    for name, image in photographs(data).items():
        ours, peer = mm.MeshHMM(STATES), KMeans(STATES, random_state=0)
        our_time = seconds(partial(ours.fit_predict, image))
        peer_time = seconds(partial(peer.fit_predict, pixels(image)), 3)
        gain = best_log_prob(image, ours.predict(image))
        gain -= best_log_prob(image, peer.labels_.reshape(image.shape[:2]))
        row(name, round(our_time * 1e3), round(peer_time * 1e3), peer_time / our_time, gain)


def mixture(data):
    header("image", "MeshHMM, ms", "GaussianMixture, ms", "times faster")
    for name, image in photographs(data).items():
        peer = GaussianMixture(STATES, covariance_type="diag", random_state=0)
        our_time = seconds(partial(mm.MeshHMM(STATES).fit_predict, image))
        peer_time = seconds(partial(peer.fit_predict, pixels(image)), 1)
        row(name, round(our_time * 1e3), round(peer_time * 1e3), peer_time / our_time)


def states(data):
    header("image", "predict with 8 states, ms", "with 32, ms", "ratio")
    for name, image in photographs(data).items():
        few, many = (seconds(partial(mm.MeshHMM(n).fit(image).predict, image)) for n in (8, 32))
        row(name, few * 1e3, many * 1e3, many / few)


def shapes(data):
    first, *others = photographs(data).values()
    images = {
        "one row of 512": first[256:257],
        "one row of 262144": first.reshape(1, -1, 3),
        "grey noise, 512x512": np.random.default_rng(0).integers(0, 256, (512, 512), np.uint8),
        "2048x2048": np.tile(np.concatenate([first, others[0]]), (2, 4, 1)),
    }
    header("input", "MeshHMM(8), ms", "KMeans(8), ms", "ratio")
    for name, image in images.items():
        repeats = 1 if image.size > 10**6 else 9
        ours = seconds(partial(mm.MeshHMM(8).fit_predict, image), repeats)
        peer = seconds(partial(KMeans(8, random_state=0).fit_predict, pixels(image)), repeats)
        row(name, round(ours * 1e3, 1), round(peer * 1e3, 1), ours / peer)


def threads(data):
    header("batch", "predict on one thread, ms", "on two, ms", "times faster")
    large = list(photographs(data).values())
    parts = [part[:128, :128] for image in large for part in np.split(image, 4)] * 4
    for name, batch in [(f"{len(large)} of 512x512", large), (f"{len(parts)} of 128x128", parts)]:
        model = mm.MeshHMM(STATES).fit(batch)
        one, two = (seconds(partial(model.set_params(n_jobs=n).predict, batch)) for n in (1, 2))
        row(name, one * 1e3, two * 1e3, one / two)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {
        part.__name__: part for part in (opencv, small, kmeans, mixture, states, shapes, threads)
    }
    args = arguments(__doc__, parts)
    for part in args.parts:
        parts[part](args.data)
