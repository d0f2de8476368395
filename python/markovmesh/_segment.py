"""`segment`: labels for an image, with nothing to tune."""

from typing import Any, Literal

from ._estimators.tree import TreeHMM
from ._features.base import FeaturesLike
from ._input.image import ImageLike
from ._input.options import ChannelAxis
from ._io import Channels


def segment(
    images: ImageLike,
    n_states: int | Literal["auto"] = "auto",
    *,
    features: FeaturesLike = "pixels",
    mask: ImageLike | None = None,
    channel_axis: ChannelAxis = "auto",
    axes: str | None = None,
    channel: Channels = None,
    random_state: Any = 0,
    smoothness: float = 1.0,
    shading: bool | Literal["auto"] = "auto",
    texture_scale: int | Literal["auto"] = "auto",
    n_jobs: int | None = None,
) -> Any:
    """Label each pixel of an image or a volume, from dark to bright; missing pixels get -1.

    This is `TreeHMM(n_states, ...).fit_predict(images, mask=mask)`; use that to reach the model
    and its probabilities. A list of images shares one model, and gives a list. The time points
    of a time-lapse share one too, and its labels keep its axes.
    """
    model = TreeHMM(
        n_states,
        features=features,
        texture_scale=texture_scale,
        smoothness=smoothness,
        shading=shading,
        channel_axis=channel_axis,
        axes=axes,
        channel=channel,
        n_jobs=n_jobs,
        random_state=random_state,
    )
    return model.fit_predict(images, mask=mask)
