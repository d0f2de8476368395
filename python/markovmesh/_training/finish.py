"""The last steps of fitting a mesh or a tree: ordering the states, and the user's units."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._base.types import Floats, Labels
from .._features.preprocessor import Preprocessor, Sample
from .._models.emissions import Gaussians
from .._models.fitted import Fitted
from .._models.parameters import Parameters, PriorT
from .loop import FitResult


def finish(
    preprocessor: Preprocessor,
    sample: Sample,
    result: FitResult[Parameters[PriorT]],
    label_sample: Callable[[], list[Labels]],
    seed: int,
    colours: Floats | None = None,
) -> Fitted[PriorT]:
    """The model that training found. `label_sample` is called if the states' `colours` need it."""
    parameters, scaling, points = result.parameters, preprocessor.scaling, sample.points
    emissions = parameters.emissions
    if colours is not None:
        colours = colours[np.arange(len(parameters.prior.shares)).clip(max=len(colours) - 1)]
    elif (
        preprocessor.features.is_pixels
        and isinstance(emissions, Gaussians)
        and not emissions.bias_field
    ):
        colours = scaling.moments_to_user(emissions.means, emissions.state_covariances)[0]
    else:
        colours = sample.mean_colours(label_sample(), len(parameters.prior.shares))
    parameters, colours = dark_to_bright(parameters, colours, len(points))
    history = np.array(result.history) + scaling.log_jacobian(points) / len(points)
    return Fitted(preprocessor, parameters, colours, history, result.converged, seed)


def dark_to_bright(
    parameters: Parameters[PriorT], colours: Floats, sites: int
) -> tuple[Parameters[PriorT], Floats]:
    """Number the states by brightness. Unused ones come last, as copies of the brightest."""
    is_unused = parameters.prior.shares * sites < 0.5
    is_unused[np.argmax(parameters.prior.shares)] = False
    order = np.lexsort((colours.sum(axis=1), is_unused))
    looks = np.where(is_unused[order], order[np.count_nonzero(~is_unused) - 1], order)
    ordered = replace(
        parameters,
        emissions=parameters.emissions.select(looks),
        prior=parameters.prior.select(order),
    )
    return ordered, colours[looks]
