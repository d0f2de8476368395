"""The painting loop: strokes change, and the model follows without starting afresh."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from .._base import checks, progress, threads
from .._base.boxes import extents, whole, within
from .._base.types import Array, Box, Labels, Sites
from .._input.image import Image, ImageLike, Pixels, as_image
from .._input.options import ChannelAxis, ReadOptions
from .._input.spec import InputSpec
from .._io import Channels
from .._tiling.chunks import check_result_size, stitch
from .classifiers import MlpClassifier
from .extractor import FeatureExtractor
from .masks import Classes
from .model import ClassifierModel, Output
from .sampling import at_centres
from .segmenter import SemanticSegmenter, Trained
from .stats import some_pixels
from .stroke_sample import MAX_LATTICES, STROKE_ROWS, PaintedRows, Strokes, StrokeSample, Survey
from .stroke_training import StrokeTrainer
from .tile_cache import TileCache, overlap, tiles_of


class Canvas:
    """One image of a `Painter`, whose `add` makes it.

    Attributes
    ----------
    strokes
        A whole number for each pixel: its class, or 0 where it is unpainted. Change it in place,
        or replace it.
    start
        None, or labels like `strokes` that the model is to reproduce wherever no stroke says
        otherwise.
    """

    def __init__(self, painter: "Painter", image: Image, strokes: Any, start: Any) -> None:
        self._painter, self._image = painter, image
        self.strokes = np.zeros(image.user_shape, np.uint8) if strokes is None else strokes
        self.start = start
        self._tiles = tiles_of(image.shape)
        self._sampled: dict[int, _Sampled] = {}
        self._check()

    def predict(self, region: Box | None = None) -> Array:
        """The classes under the last `update`; 0 where pixels are missing.

        `region` is a slice for each axis. Only that part is labelled, and only its surroundings
        are read, so the image may be lazy and of any size.
        """
        classes = self._painter.model.classes_
        table = np.pad(classes, (0, 1)).astype(np.min_scalar_type(classes.max()))
        return table.take(self._painter._label(self, region, "classes"))

    def predict_proba(self, region: Box | None = None) -> Sites:
        """Like `predict`: probabilities in the order of `model.classes_`; NaN if missing."""
        return self._painter._label(self, region, "probabilities")

    def _check(self) -> None:
        for name, labels in ("strokes", self.strokes), ("start", self.start):
            if labels is None and name == "start":
                continue
            if np.dtype(getattr(labels, "dtype", object)).kind not in "iu":
                raise TypeError(f"{name} must be an array of whole numbers, with 0 for no class")
            if tuple(labels.shape) != self._image.user_shape:
                raise ValueError(
                    f"{name} has shape {labels.shape}, but {self._image.name} has "
                    f"{self._image.user_shape} pixels"
                )

    def _part(self, labels: Any, tile: int) -> Array:
        box = self._tiles[tile]
        return np.ma.filled(np.asanyarray(labels[box[-labels.ndim :]]), 0).reshape(extents(box))

    def _strokes_in(self, tile: int) -> Strokes:
        """With the user's values for classes. Another thread may be painting."""
        part = self._part(self.strokes, tile)
        places = np.unravel_index(np.flatnonzero(part > 0), part.shape)
        values = part[places].astype(np.int64)
        return Strokes(np.transpose(places)[values > 0], values[values > 0])

    def _box(self, region: Box | None) -> Box:
        shape = self._image.user_shape
        if region is None:
            return whole(self._image.shape)
        if not isinstance(region, tuple) or [type(it) for it in region] != [slice] * len(shape):
            raise TypeError(f"region is {region!r}; give a slice for each of {len(shape)} axes")
        spans = [range(n)[span] for n, span in zip(shape, region, strict=True)]
        if any(not span or span.step != 1 for span in spans):
            raise ValueError(f"region is {region!r}, which is empty in shape {shape} or has a step")
        return (slice(0, 1), *(slice(span.start, span.stop) for span in spans))[-3:]


class _Sampled(NamedTuple):
    """What training took from a tile. It outlives the tile's features, which are far larger."""

    read: Strokes  #: as they were painted, with the user's values
    usable: Strokes  #: those that lie on data
    drawn: Strokes  #: those of the rows
    rows: PaintedRows
    survey: Survey


class Painter:
    """Trains a `SemanticSegmenter` from strokes again and again, as they are painted.

    Each image's features are computed once and kept, up to 2 GiB in all, and each `update` goes on
    from the one before, or at first from `model`: one that learned from strokes, such as a saved
    one. The other parameters are those of `SemanticSegmenter`.

    >>> painter = Painter()
    >>> canvas = painter.add(image)
    >>> canvas.strokes[10:13, 20:60] = 1
    >>> canvas.strokes[80:83, 20:60] = 2
    >>> model = painter.update()
    >>> labels = canvas.predict()
    """

    def __init__(
        self,
        model: SemanticSegmenter | None = None,
        *,
        channel_axis: ChannelAxis = "auto",
        axes: str | None = None,
        channel: Channels = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self._latest = SemanticSegmenter(
            ignore_label=0,
            channel_axis=channel_axis,
            axes=axes,
            channel=channel,
            n_jobs=n_jobs,
            random_state=random_state,
        )
        self._seed = checks.seed(random_state)
        self._canvases: list[Canvas] = []
        self._cache: TileCache | None = None
        if model is not None:
            labeller = model._model.labeller if isinstance(model, SemanticSegmenter) else None
            if not (
                labeller and labeller.extractor.has_scale_space and model.states_per_class == 1
            ):
                raise ValueError("only a model that learned from strokes can be painted further")
            if model.classes_.ndim > 1 or model.classes_.dtype == bool or model.classes_.min() < 1:
                raise ValueError("the model's classes must be numbers from 1, since 0 is unpainted")
            self._latest._fitted = model._model
            self._cache = TileCache(replace(labeller.extractor, side=1))

    @property
    def canvases(self) -> tuple[Canvas, ...]:
        """The images that it learns from, in the order of their adding."""
        return tuple(self._canvases)

    @property
    def model(self) -> SemanticSegmenter:
        """The model of the last `update`, which later ones leave as it is."""
        if not self._latest.__sklearn_is_fitted__():
            raise ValueError("there is no model yet; paint two classes, and call update")
        return self._latest

    def add(
        self,
        image: ImageLike,
        strokes: Any = None,
        *,
        start: Any = None,
        mask: ImageLike | None = None,
    ) -> Canvas:
        """One more image or volume to paint on. Neither it nor its `strokes` are copied.

        To correct an automatic result, pass it as `start`, with classes from 1:
        `segment(image) + 1`. A stroke then overrules the labels under it, and those of pixels that
        look like it. `mask` is true at the pixels that have data.
        """
        first = self._canvases[0]._image if self._canvases else None
        opened = as_image(
            image, mask, ReadOptions.of(self._latest), first.layout if first else None
        )
        if first and _kind(opened) != _kind(first):
            raise ValueError(
                f"{opened.name} is {_kind(opened)}, but the one before is {_kind(first)}; "
                "one model learns from one kind of image"
            )
        if not first and self._cache and not self._cache.suits(opened):
            # Nothing that has been learned carries over to another kind of image.
            self._cache, self._latest = None, SemanticSegmenter(**self._latest.get_params())
        self._canvases.append(canvas := Canvas(self, opened, strokes, start))
        return canvas

    def remove(self, canvas: Canvas) -> None:
        """Forget an image. The next `update` no longer learns from it."""
        if canvas not in self._canvases:
            raise ValueError("this canvas is not one of the painter's")
        self._canvases.remove(canvas)
        if self._cache:
            self._cache.forget(canvas._image)

    def update(self) -> SemanticSegmenter:
        """Learn from every canvas as it is now. After an error, the earlier model stays."""
        with threads.limit(self._latest.n_jobs):
            codes, sample = self._sample()
            assert self._cache is not None
            earlier = None
            if self._latest.__sklearn_is_fitted__() and np.array_equal(codes, self.model.classes_):
                earlier = cast(MlpClassifier, self._labeller.classifier)
            states, trees = np.ones(len(codes), int), self._latest.n_trees
            trainer = StrokeTrainer(sample, states, None, trees, self._seed, earlier)
            labeller = trainer.train(self._cache.extractor, may_coarsen=True)
        model = SemanticSegmenter(**self._latest.get_params())
        model._fitted = Trained(Classes(codes, "numbers", 0), labeller)
        self._latest = model
        return model

    @property
    def _labeller(self) -> ClassifierModel:
        labeller = self.model._model.labeller
        assert isinstance(labeller, ClassifierModel)
        return labeller

    def _sample(self) -> tuple[Array, StrokeSample]:
        """The classes' values, and the training set in which they are numbered from 0."""
        strokes, surveyed = self._tiles_in_use()
        if self._cache is None and surveyed:
            self._cache = TileCache(_extractor([(it._image, it._tiles[at]) for it, at in surveyed]))
        tiles, starts = {}, {}
        for canvas, at in progress.each([*strokes], "computing features"):
            tiles[canvas, at] = tile = self._resampled(canvas, at, strokes[canvas, at])
            if canvas.start is not None:
                start = canvas._part(canvas.start, at)
                on_lattice = at_centres(start, tile.survey.cell)
                on_lattice = np.where(np.isnan(tile.survey.colours[..., 0]), 0, on_lattice)
                starts[canvas, at] = start[tuple(tile.drawn.pixels.T)], on_lattice
        held = [it.usable.classes for it in tiles.values()]
        held += [starts[key][1].ravel() for key in surveyed if key in starts]
        codes = _codes(held)

        def numbered(values: Array) -> Labels:
            places = np.searchsorted(codes, values).clip(max=len(codes) - 1)
            return np.where(codes[places] == values, places, -1).astype(np.int16)

        rows, lattices = [], []
        for key, tile in tiles.items():
            own = tile.rows._replace(classes=numbered(tile.rows.classes))
            own.squares[:, 0] = self._canvases.index(key[0])
            rows.append(own._replace(start=numbered(starts[key][0])) if key in starts else own)
        for key in surveyed:
            pixels, values = tiles[key].usable
            lattice = tiles[key].survey.lattice(Strokes(pixels, numbered(values)), len(codes))
            start = numbered(starts[key][1]) if key in starts else lattice.start
            lattices.append(lattice._replace(start=start))
        area = sum(len(it.usable.classes) for it in tiles.values())
        return codes, StrokeSample(rows, [tiles[key].survey for key in surveyed], lattices, area)

    def _tiles_in_use(self) -> tuple[dict[tuple[Canvas, int], Strokes], list[tuple[Canvas, int]]]:
        """The strokes of the tiles that take part, and those whose other sites are learned too."""
        strokes: dict[tuple[Canvas, int], Strokes] = {}
        for canvas in self._canvases:
            canvas._check()
            strokes |= {(canvas, at): canvas._strokes_in(at) for at in range(len(canvas._tiles))}
        painted = [key for key, own in strokes.items() if len(own.classes)]
        started = [
            (canvas, at)
            for canvas, at in strokes
            if canvas.start is not None and canvas._part(canvas.start, at).any()
        ]
        # Half of the lattices are kept for the labels that the strokes correct.
        started = _evenly(started, max(MAX_LATTICES // 2, MAX_LATTICES - len(painted)))
        others = _evenly([it for it in painted if it not in started], MAX_LATTICES - len(started))
        used = {key: strokes[key] for key in strokes if key in {*painted, *started}}
        for canvas, at in strokes.keys() - used.keys():
            canvas._sampled.pop(at, None)
        return used, [*started, *others]

    def _resampled(self, canvas: Canvas, tile: int, strokes: Strokes) -> _Sampled:
        """A tile's features are only needed if its strokes have changed."""
        old = canvas._sampled.get(tile)
        if old and all(map(np.array_equal, old.read, strokes)):
            return old
        assert self._cache is not None
        found = self._cache.features(canvas._image, canvas._tiles[tile])
        survey = old.survey if old else Survey.of(found)
        has_data = ~np.isnan(survey.guide[(*strokes.pixels.T, 0)])
        usable = Strokes(strokes.pixels[has_data], strokes.classes[has_data])
        _, kinds, sizes = np.unique(usable.classes, return_inverse=True, return_counts=True)
        rng = np.random.Generator(np.random.PCG64(self._seed))
        drawn = usable.thinned(STROKE_ROWS / 4 / sizes[kinds], rng)
        canvas._sampled[tile] = _Sampled(
            strokes, usable, drawn, PaintedRows.of(found, drawn), survey
        )
        return canvas._sampled[tile]

    def _label(self, canvas: Canvas, region: Box | None, output: Output) -> Array:
        labeller, image, box = self._labeller, canvas._image, canvas._box(region)
        if canvas not in self._canvases or self._cache is None:
            raise ValueError("this canvas has been removed from its painter")
        check_result_size(extents(box), image.name)
        cache, parts = self._cache, [(it, overlap(it, box)) for it in canvas._tiles]

        def piece(tile: Box, part: Box) -> tuple[Box, Array]:
            found = cache.for_labelling(image, tile, part, labeller.extractor)
            (values,) = labeller.label_features([found], output, spatial=True)
            return part, values[within(part, found.chunk.pixels_of(found.chunk.core))]

        wanted = [(tile, part) for tile, part in parts if min(extents(part)) > 0]
        with threads.limit(self._latest.n_jobs):
            values = stitch((piece(*it) for it in progress.each(wanted, "labelling")), box)
        return values if len(image.user_shape) == 3 else np.asarray(values[0])


def _kind(image: Image) -> str:
    return (
        f"{'a volume' if len(image.user_shape) == 3 else 'flat'} with {image.channels} channel(s)"
    )


def _evenly(items: list[tuple[Canvas, int]], count: int) -> list[tuple[Canvas, int]]:
    count = min(count, len(items))
    return [items[(2 * at + 1) * len(items) // (2 * count)] for at in range(count)]


def _codes(held: list[Array]) -> Array:
    codes = np.unique(np.concatenate([np.zeros(0, np.int64), *held], dtype=np.int64))
    if len(codes := codes[codes > 0]) < 2:
        found = f"only class {codes[0]} is" if len(codes) else "nothing is"
        raise ValueError(f"training needs two classes, but {found} painted on pixels with data")
    return Classes.decide(dict.fromkeys(codes.tolist(), 1), "numbers", 0, bool).codes


def _extractor(tiles: list[tuple[Image, Box]]) -> FeatureExtractor:
    """The units of the features, from the first tiles that are used. The rest may never be read."""
    specs, rows = [], []
    for image, box in tiles:
        values, valid = image.read(box)
        flat = (0,) * (3 - len(image.user_shape))
        part = Image(values[flat], None if valid is None else valid[flat], len(image.user_shape))
        spec = replace(InputSpec.of(part), dtype=image.dtype.name)
        specs.append(replace(spec, has_channel_axis=image.channels > 1))
        rows.append(some_pixels(part, len(tiles)))
    if not sum(map(len, rows)):
        raise ValueError("no painted pixel has data; check the image's mask")
    spec = max(specs, key=lambda it: it.magnitude)
    pixels = Pixels(np.concatenate(rows)[None, None], None)
    return replace(FeatureExtractor.fit(spec, pixels, "texture", 1), has_scale_space=True)
