"""A training set: images with their masks, read one pair at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from .._base import progress
from .._base.parallel import read_ahead
from .._input.annotations import Annotations, is_vector
from .._input.image import Image, ImageLike, Layout, is_path
from .._input.options import ReadOptions
from .._input.source import ImageSource
from .._io import Raster, is_one_image
from .masks import Annotation


def listed(images: ImageLike) -> ImageLike:
    """A folder's image files in the order of their names, and anything else as it is."""
    if is_path(images) and Path(images).is_dir() and not is_one_image(Path(images)):
        from .._input.pairing import image_files

        return image_files(Path(images))
    return images


class Example(NamedTuple):
    place: int
    image: Image
    annotation: Annotation


class Examples:
    """Lists pair by position, and folders by name."""

    def __init__(
        self,
        images: ImageLike,
        masks: ImageLike,
        mask: ImageLike | None,
        options: ReadOptions,
        known: Layout | None = None,
        class_field: str | None = None,
        class_names: Sequence[str] = (),
    ) -> None:
        sides = [listed(images), masks if isinstance(images, Raster) else listed(masks)]
        has_folder = sides[0] is not images or sides[1] is not masks
        sides = [list(side) if isinstance(side, list | tuple) else [side] for side in sides]
        if is_vector(masks):
            # One map serves all the tiles of a survey.
            sides[1] *= len(sides[0])
        elif has_folder:
            from .._input.pairing import pair_files

            if not all(is_path(item) for side in sides for item in side):
                raise TypeError("a folder pairs by name with files only, not with arrays")
            sides = list(pair_files(*([Path(item) for item in side] for side in sides)))
        items, labels = sides
        if len(items) != len(labels) or not items:
            raise ValueError(
                f"there are {len(labels)} masks for {len(items)} images; "
                "give at least one image, and one mask for each"
            )
        self._images = ImageSource(items, mask, options, known)
        self.masks = Annotations(labels, self._images, class_field, class_names)
        self._only: Example | None = None

    def __len__(self) -> int:
        return len(self._images)

    def read(self, stage: str, places: Iterable[int] | None = None) -> Iterator[Example]:
        places = list(range(len(self)) if places is None else places)
        paths = (self._images.inputs[place].path for place in places)
        examples = read_ahead(lambda place: self._only or self._open(place), places, paths)
        for done, example in enumerate(examples, 1):
            if len(self) == 1:
                self._only = example
            yield example
            progress.report(stage, done, len(places))

    def _open(self, place: int) -> Example:
        image = self._images[place]
        image = image if image.raster else replace(image, name=f"image {place}")
        labels, name = self.masks.of(place, image)
        return Example(place, image, Annotation.read(labels, image, name))
