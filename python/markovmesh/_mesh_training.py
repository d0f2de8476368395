"""Trains a mesh by segmental k-means: decode, count, estimate, and again."""

from dataclasses import dataclass, replace

from . import _mesh_start, _native, _starts
from ._encoder import Encoder, Sample
from ._mesh_start import MeshParameters
from ._mesh_transitions import MeshTransitions
from ._outlines import Outlines
from ._slabs import Window
from ._texture import TextureFeatures
from ._texture_training import first_labels
from ._training import Outcome, Parameters, train
from ._types import Labels, Sites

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
    patches, start, refine, tol = _start(recipe, encoder, sample)
    floor, states = encoder.scaling.floor, recipe.states
    if recipe.family != "diagonal":
        labels, centres = label(start, patches, recipe.refine), start.emissions.means
        emissions = _starts.emissions_from_labels(
            recipe.family, recipe.components, centres, patches, labels, floor
        )
        start = Parameters(emissions, MeshTransitions.counted(labels, states))
    surprises = 0.0 if recipe.region_sizes == "published" else _SURPRISES
    if recipe.region_sizes:
        sizes = _native.measure_sizes(label(start, patches, recipe.refine), states)
        start = replace(start, transitions=start.transitions.with_sizes(sizes, surprises))

    def step(old: MeshParameters, iteration: int) -> tuple[MeshParameters, float]:
        moments, triples, sizes, log_prob = old.transitions.native.tally(
            old.emissions.native, patches, tiled=is_tiled(old, recipe.refine), refine=refine
        )
        emissions = old.emissions.updated(moments, floor)
        transitions = MeshTransitions.from_counts(triples).with_sizes(sizes, surprises)
        return Parameters(emissions, transitions), log_prob / len(sample.points)

    min_gain = None if recipe.random_start else tol
    # Sizes are measured anew each time, which can lower the score for a while.
    patience = 3 if recipe.region_sizes else 1
    outcome = train(
        start, step, max_iter=recipe.max_iter, tol=tol, min_gain=min_gain, patience=patience
    )
    if recipe.region_sizes:
        final = outcome.parameters
        outlines = Outlines.fit(label(final, patches, recipe.refine), states)
        final = replace(final, transitions=replace(final.transitions, outlines=outlines))
        outcome = replace(outcome, parameters=final)
    return encoder, outcome


def _start(
    recipe: Recipe, encoder: Encoder, sample: Sample
) -> tuple[list[Sites], MeshParameters, bool, float]:
    """The patches to train on, the first parameters, whether to refine, and the tolerance."""
    patches, points, floor = sample.sites, sample.points, encoder.scaling.floor
    if recipe.random_start:
        start = _mesh_start.random_start(points, recipe.states, recipe.seed)
        return patches, start, recipe.refine, recipe.tol
    if isinstance(encoder.features, TextureFeatures):
        labels = first_labels(encoder, sample, recipe.states, recipe.seed)
        start = _mesh_start.labelled_start(patches, labels, recipe.states, floor)
        return patches, start, recipe.refine, recipe.tol
    if recipe.refine and not recipe.region_sizes and len(patches) == 1:
        patches = _strips(patches[0])
    passes = _mesh_start.blur_passes(points)
    patches, start = _mesh_start.tuned_start(
        patches, points, recipe.states, passes, floor, recipe.seed
    )
    widening = min(max(FULL_SAMPLE / len(points), 1), _MOST_WIDENING) ** (0.5 if passes else 1)
    # Without noise the estimates settle at once, and refinement hardly moves them.
    return patches, start, recipe.refine and passes > 0, recipe.tol * widening


def _strips(patch: Sites) -> list[Sites]:
    """Views of up to four parts, each contiguous."""
    _, rows, cols, _ = patch.shape
    count = min(max(rows * cols // _STRIP_SITES, 1), 4, cols if rows == 1 else rows // 16 or 1)
    if rows == 1:
        return [patch[:, :, cols * k // count : cols * (k + 1) // count] for k in range(count)]
    return [patch[:, rows * k // count : rows * (k + 1) // count] for k in range(count)]
