"""Trains a mesh by segmental k-means: decode, count, estimate, and again."""

from dataclasses import dataclass, replace

from .. import _native, _starts
from .._encoder import Encoder, Sample
from .._slabs import Window
from .._texture import TextureFeatures
from .._training import Outcome, Parameters, train
from .._tree._materials import first_labels
from .._types import Floats, Labels, Sites
from . import _first_guess
from ._first_guess import MeshParameters
from ._outlines import Outlines
from ._transitions import MeshTransitions

#: `tol` is for this many sites. Fewer cannot fix the parameters so finely.
FULL_SAMPLE = 65536
_MOST_WIDENING = 16
#: One region in this many may be of any size.
_SURPRISES = 0.01
#: An image that is trained on whole is cut into strips of at least this many sites, for threads.
_STRIP_SITES = 4096


@dataclass(frozen=True)
class Recipe:
    states: int
    family: str
    components: int
    region_sizes: bool | str
    random_start: bool
    refine: bool
    max_iter: int
    tol: float
    seed: int


def is_tiled(parameters: MeshParameters, refine: bool) -> bool:
    """A tile's edge would cut regions short."""
    return bool(refine) and parameters.transitions.size_means is None


def label(
    parameters: MeshParameters,
    images: list[Sites],
    refine: bool,
    windows: list[Window] | None = None,
) -> list[Labels]:
    mesh, emissions = parameters.transitions.native, parameters.emissions.native
    tiled = is_tiled(parameters, refine)
    decodings = mesh.decode(emissions, images, windows, tiled=tiled, refine=refine)
    return [labels for labels, _, _ in decodings]


def train_mesh(
    recipe: Recipe, encoder: Encoder, sample: Sample
) -> tuple[Encoder, Outcome[MeshParameters]]:
    if not recipe.random_start:
        encoder, sample = encoder.rescaled(encoder.scaling.without_repeats(sample.points), sample)
    patches, start, tol = _start(recipe, encoder, sample)
    floor, states = encoder.scaling.floor, recipe.states
    if recipe.family != "diagonal":
        labels, centres = label(start, patches, recipe.refine), start.emissions.means
        emissions = _starts.emissions_from_labels(
            recipe.family, recipe.components, centres, patches, labels, floor
        )
        start = Parameters(emissions, MeshTransitions.counted(labels, states))
    learner = _Learner(recipe, patches, len(sample.points), floor, tol)
    # The plain mesh learns as well from unrefined labels, but under noise sizes need whole regions.
    refine = recipe.refine and (
        recipe.random_start or bool(recipe.region_sizes and _first_guess.blur_passes(sample.points))
    )
    run = learner.run_with_sizes if recipe.region_sizes else learner.run
    return encoder, run(start, refine=refine)


@dataclass(frozen=True)
class _Learner:
    recipe: Recipe
    patches: list[Sites]
    sites: int
    floor: Floats
    tol: float

    @property
    def _surprises(self) -> float:
        return 0.0 if self.recipe.region_sizes == "published" else _SURPRISES

    def run(self, start: MeshParameters, *, refine: bool) -> Outcome[MeshParameters]:
        def step(old: MeshParameters, _: int) -> tuple[MeshParameters, float]:
            moments, triples, sizes, log_prob = old.transitions.native.tally(
                old.emissions.native,
                self.patches,
                tiled=is_tiled(old, self.recipe.refine),
                refine=refine,
            )
            emissions = old.emissions.updated(moments, self.floor)
            transitions = MeshTransitions.from_counts(triples).with_sizes(sizes, self._surprises)
            return Parameters(emissions, transitions), log_prob / self.sites

        min_gain = None if self.recipe.random_start else self.tol
        # Sizes are measured anew each time, which can lower the score for a while.
        patience = 1 if start.transitions.size_means is None else 3
        return train(
            start,
            step,
            max_iter=self.recipe.max_iter,
            tol=self.tol,
            min_gain=min_gain,
            patience=patience,
        )

    def run_with_sizes(self, start: MeshParameters, *, refine: bool) -> Outcome[MeshParameters]:
        recipe = self.recipe
        sizes = _native.measure_sizes(label(start, self.patches, recipe.refine), recipe.states)
        start = replace(start, transitions=start.transitions.with_sizes(sizes, self._surprises))
        outcome = self.run(start, refine=refine)
        final = outcome.parameters
        outlines = Outlines.fit(label(final, self.patches, recipe.refine), recipe.states)
        final = replace(final, transitions=replace(final.transitions, outlines=outlines))
        return replace(outcome, parameters=final)


def _start(
    recipe: Recipe, encoder: Encoder, sample: Sample
) -> tuple[list[Sites], MeshParameters, float]:
    """The patches to train on, the first parameters, and the tolerance."""
    patches, points, floor = sample.sites, sample.points, encoder.scaling.floor
    if recipe.random_start:
        start = _first_guess.random_start(points, recipe.states, recipe.seed)
        return patches, start, recipe.tol
    if isinstance(encoder.features, TextureFeatures):
        labels = first_labels(encoder, sample, recipe.states, recipe.seed)
        start = _first_guess.labelled_start(patches, labels, recipe.states, floor)
        return patches, start, recipe.tol
    if recipe.refine and not recipe.region_sizes and len(patches) == 1:
        patches = _strips(patches[0])
    passes = _first_guess.blur_passes(points)
    patches, start = _first_guess.tuned_start(
        patches, points, recipe.states, passes, floor, recipe.seed
    )
    return patches, start, recipe.tol * min(max(FULL_SAMPLE / len(points), 1), _MOST_WIDENING)


def _strips(patch: Sites) -> list[Sites]:
    """Views of up to four parts, each contiguous."""
    _, rows, cols, _ = patch.shape
    count = min(max(rows * cols // _STRIP_SITES, 1), 4, cols if rows == 1 else rows // 16 or 1)
    if rows == 1:
        return [patch[:, :, cols * k // count : cols * (k + 1) // count] for k in range(count)]
    return [patch[:, rows * k // count : rows * (k + 1) // count] for k in range(count)]
