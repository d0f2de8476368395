"""A small time-lapse with known labels, and the command as a function."""

import shlex

import numpy as np
from markovmesh._cli import main

ROWS, COLS = np.indices((40, 48))
#: A disc that moves to the right.
TRUTH = np.array([np.hypot(ROWS - 20, COLS - 12 - 4 * t) < 9 for t in range(6)]).astype(np.uint8)


def recorded(truth, gains=1.0, noise=6, seed=0):
    signal = 200.0 * truth * np.reshape(gains, (-1,) + (1,) * (truth.ndim - 1))
    return np.random.default_rng(seed).normal(100 + signal, noise).astype(np.uint16)


FILM = recorded(TRUTH)


def run(line):
    return main(shlex.split(line))


def agrees(labels, truth=TRUTH):
    return np.shape(labels) == truth.shape and np.mean(np.asarray(labels) != truth) < 0.005
