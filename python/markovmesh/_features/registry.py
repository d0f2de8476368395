"""The feature sets by name."""

from typing import Any

from .._base import checks
from .._input.image import Image, as_image
from .._input.source import Opener
from .base import Features, FeaturesLike
from .colour import ColourFeatures, DctFeatures
from .jpeg import JpegFeatures, open_jpeg
from .texture import TextureFeatures
from .user import UserFeatures

FEATURE_NAMES = ("pixels", "yuv", "lab", "luv", "dct", "texture", "jpeg")


def feature_class(name: object) -> type[Features]:
    """The class of the feature set with this name."""

    others = {
        "pixels": Features,
        "dct": DctFeatures,
        "texture": TextureFeatures,
        "jpeg": JpegFeatures,
    }
    return others.get(checks.choice("features", name, FEATURE_NAMES), ColourFeatures)


def opener_for(features: object) -> Opener:
    """How to open images for these features, one set of which needs no pixels."""

    return open_jpeg if features == "jpeg" else as_image


def choose_features(features: FeaturesLike, image: Image, **settings: Any) -> Features:
    if callable(features):
        return UserFeatures("callable", features)
    return feature_class(features).for_image(features, image, **settings)
