"""`segment`, untuned, on labelled real images, beside the best one-liner for each set."""

import contextlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest import mock

import markovmesh as mm
import numpy as np
from common import arguments, header, matched_error, row, seconds
from markovmesh._training import clustering, grouped_model, grouping, heights, tree_fit
from numpy.typing import NDArray
from real_sets import HELD_OUT, SETS, UNLABELLED, Case, cases, peers

SHEET = Path("demo/worst.png")
#: Each part of the default model, and how to take it out.
PARTS_REMOVED = {
    "the edge criterion": (tree_fit, "_by_edges", lambda *_: None),
    "the rough background": (clustering, "_RADII", ()),
    "the gain in shadows": (clustering, "_ABSORBED", 1e-3),
    "the power law": (heights, "_POWER", 1.0),
    "the Potts cost": (clustering, "_POTTS", 0.0),
    "the background's credit": (grouping, "_PLAIN", np.inf),
    "looks": (grouped_model, "_LOOKS", 1),
    "heavy tails": (grouped_model, "_TAIL", 1e3),
    "the CRF": (grouped_model, "_CRF_WEIGHTS", {1: 1e-3}),
    "the biases": (grouped_model, "_matched", lambda emissions, *_: emissions),
}


@cache
def load(folder: Path, name: str) -> list[Case]:
    return list(cases(folder, name))


@cache
def peer(folder: Path, name: str) -> tuple[str, NDArray]:
    """The one-liner that is best on this set, and its score on each image."""
    scores = {
        method: np.array([case.score(label(case)) for case in load(folder, name)])
        for method, label in peers(name).items()
    }
    return max(scores.items(), key=lambda item: item[1].mean())


def ours(folder: Path, name: str) -> NDArray:
    return np.array([case.score(case.segment()) for case in load(folder, name)])


def kind_means(means: dict[str, float]) -> dict[str, float]:
    kinds = dict.fromkeys(kind for kind, _ in SETS.values())
    return {kind: np.mean([means[it] for it in SETS if SETS[it][0] == kind]) for kind in kinds}


def sets(folder: Path) -> None:
    header("set", "images", "segment", "peer", "which", "worst image, against the peer")
    scores, leads = {name: ours(folder, name) for name in SETS}, []
    for name, own in scores.items():
        method, theirs = peer(folder, name)
        leads += zip(own - theirs, load(folder, name), strict=True)
        shown = f"{name} (held out)" if name in HELD_OUT else name
        row(shown, len(own), own.mean(), theirs.mean(), method, f"{(own - theirs).min():+.0f}")
    theirs = kind_means({name: peer(folder, name)[1].mean() for name in SETS})
    for kind, mean in kind_means({name: own.mean() for name, own in scores.items()}).items():
        row(f"all {kind}", "", mean, theirs[kind], "", "")
    print(f"\n{sum(lead < -25 for lead, _ in leads)} of {len(leads)} images are 25 points behind.")
    contact_sheet(sorted(leads, key=lambda item: item[0])[:12])


def contact_sheet(worst: list[tuple[float, Case]]) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(6, 6, figsize=(15, 13), layout="constrained")
    for (lead, case), panels in zip(worst, axes.reshape(-1, 3), strict=True):
        middle = len(case.image) // 2 if case.kind == "brains" else ...
        truth = np.ma.masked_equal(case.truth, UNLABELLED)
        titles = f"{case.set}/{case.name[:12]}", "truth", f"segment: {lead:+.0f}"
        for axis, picture, title in zip(
            panels, (case.image, truth, case.segment()), titles, strict=True
        ):
            axis.imshow(picture[middle], cmap="gray")
            axis.set(title=title, xticks=[], yticks=[])
    SHEET.parent.mkdir(exist_ok=True)
    figure.savefig(SHEET, dpi=100)
    print(f"The worst of them are in {SHEET}.")


def lists(folder: Path) -> None:
    header("as one list", "segment", "peer, image by image")
    for name in ("u2os", "nih3t3"):
        own = load(folder, name)
        labels = mm.segment([case.image for case in own], 2)
        row(name, np.mean(list(map(Case.score, own, labels))), peer(folder, name)[1].mean())


def crops(folder: Path) -> None:
    header("set", "crops", "segment", "peer", "worst crop, against the peer", "25 behind")
    rng = np.random.default_rng(0)
    # No crop of `polsar` holds all its classes.
    for name in (it for it, (kind, _) in SETS.items() if kind != "brains" and it != "polsar"):
        label, whole = peers(name)[peer(folder, name)[0]], load(folder, name)
        parts = filter(None, (case.cropped(rng) for case in whole * -(-20 // len(whole))))
        own, theirs = np.transpose([(it.score(it.segment()), it.score(label(it))) for it in parts])
        leads = own - theirs
        row(name, len(own), own.mean(), theirs.mean(), f"{leads.min():+.0f}", (leads < -25).sum())


def shadows(folder: Path) -> None:
    """The real pages under a made-up shadow, which takes up to 65% of the light on one side."""
    header("pages in a shadow", "segment", "without the gain in shadows", "Sauvola")
    pages = []
    for name in (it for it, (kind, _) in SETS.items() if kind == "pages"):
        for case in load(folder, name):
            rows, cols = np.indices(case.truth.shape)
            across = cols / cols.max() + 0.4 * rows / rows.max() - 0.6
            light = 0.35 + 0.65 / (1 + np.exp(-6 * across))
            pages.append(replace(case, image=np.uint8((case.image.T * light.T).T)))
    with mock.patch.object(*PARTS_REMOVED["the gain in shadows"]):
        without = [case.score(case.segment()) for case in pages]
    sauvola = peers("dibco2009")["Sauvola"]
    own, theirs = np.transpose([(it.score(it.segment()), it.score(sauvola(it))) for it in pages])
    row("mean Dice", own.mean(), np.mean(without), theirs.mean())


def stability(folder: Path) -> None:
    header("worst image, % of pixels changed", "by another seed", "by transposing")
    for name in SETS:
        changes = []
        for case in load(folder, name):
            labels, mask = case.segment(), case.mask
            turned = case.segment(
                case.image.swapaxes(0, 1), mask=None if mask is None else mask.swapaxes(0, 1)
            )
            others, inside = (case.segment(random_state=1), turned.swapaxes(0, 1)), labels >= 0
            changes.append([matched_error(other[inside], labels[inside]) for other in others])
        row(name, *100 * np.max(changes, axis=0))


def brains(folder: Path) -> None:
    import ants

    header("ibsr", "segment, Dice", "seconds", "Atropos, Dice", "seconds")
    for case in load(folder, "ibsr"):
        image, mask = (ants.from_numpy(np.float32(part)) for part in (case.image, case.mask))
        found = []

        def atropos(image=image, mask=mask, found=found) -> None:
            result = ants.atropos(image, mask, i="kmeans[3]", m="[0.2,1x1x1]", c="[5,0]")
            found.append(result["segmentation"].numpy().astype(int) - 1)

        theirs = seconds(atropos, 1)
        row(
            case.name,
            case.score(case.segment()),
            seconds(case.segment, 3),
            case.score(found[0]),
            theirs,
        )


def ablation(folder: Path) -> None:
    header("without", "nuclei", "pages", "other", "brains")
    for part, patch in {"nothing": None, **PARTS_REMOVED}.items():
        with mock.patch.object(*patch) if patch else contextlib.nullcontext():
            row(part, *kind_means({name: ours(folder, name).mean() for name in SETS}).values())


PARTS = {part.__name__: part for part in (sets, lists, crops, shadows, stability, brains, ablation)}

if __name__ == "__main__":
    options = arguments(__doc__, PARTS)
    for name in options.parts:
        PARTS[name](options.data)
