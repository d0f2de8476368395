"""Search in a collection of images, with one short code for each."""

import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._base import checks, threads
from .._base.parallel import attempt
from .._base.types import Array, Floats, Sites
from .._estimators.base import Estimator
from .._input.image import ImageLike
from .._input.options import ChannelAxis, ReadOptions
from .._input.source import ImageInput, ImageSource
from .._io import Channels
from .._models import schema
from . import reranking
from .appearance import AppearanceFeatures
from .collection import items_of, map_batches, map_each
from .fisher import TRAINING_IMAGES, Code, FisherEncoder
from .remote import RemoteImage

#: A mesh that was trained on few images is worth replacing once there are this many times more.
_OUTGROWN = 10

OnError = Callable[[ImageLike, Exception], object] | None


class Matches(NamedTuple):
    """Images of the collection, the nearest first."""

    indices: NDArray[np.int64]  #: their places in the order in which they were added
    distances: Floats


class FileRecord(NamedTuple):
    """Where an image came from."""

    path: str | None  #: as it was given
    location: str | None  #: the same, from the root
    stamp: tuple[int, int] | None  #: the file's size and time of change when it was read

    @classmethod
    def of(cls, path: str | None) -> Self:
        if path is None:
            return cls(None, None, None)
        status = attempt(os.stat, path)
        stamp = None if isinstance(status, Exception) else (status.st_size, status.st_mtime_ns)
        return cls(path, os.path.abspath(path), stamp)  # noqa: PTH100 - pathlib is slow

    def moved(self, old: str, new: str) -> Self:
        """The record after its folder moved, unless the file stayed behind."""
        if self.location is None or not self.location.startswith(old):
            return self
        location = new + self.location.removeprefix(old)
        is_moved = Path(location).exists() or not Path(self.location).exists()
        return self._replace(path=location, location=location) if is_moved else self


class ImageIndex(Estimator[FisherEncoder]):
    """Finds the images of a collection that look most like a query.

    One mesh is trained on the collection. Each image is then described by which of its states lie
    side by side and how its sites differ from them, in under 2 kB, so a query reads no other image.

    Parameters
    ----------
    n_states
        The states of the shared mesh.
    features
        "appearance" is colour and texture; "jpeg" reads JPEG files' own coefficients.
    rerank
        Move up the images that chains of near neighbours link to the query.
    channel_axis
        Where an array's channels are.
    axes
        A letter from TCZYX for each axis, in place of `channel_axis`. Each time point is an image.
    channel
        The channels to use, by name or by number from 0: one, or a list. None is all of them.
    n_jobs
        Threads to use; None means every core. It never changes a result.
    random_state
        The seed.
    """

    #: Batches of codes, which are joined when they are next needed.
    _batches: list[Code]
    _entries: list[FileRecord]
    #: The folder in which it was last saved, from which `relocate` sees that it has moved.
    _home = ""
    _FITTED = ("_fitted", "_batches", "_entries", "_home")

    def __init__(
        self,
        n_states: int = 32,
        *,
        features: str = "appearance",
        rerank: bool = True,
        channel_axis: ChannelAxis = "auto",
        axes: str | None = None,
        channel: Channels = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_states = n_states
        self.features = features
        self.rerank = rerank
        self.channel_axis = channel_axis
        self.axes = axes
        self.channel = channel
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        images: ImageLike,
        y: None = None,
        *,
        mask: ImageLike | None = None,
        on_error: OnError = None,
    ) -> Self:
        """Train the shared mesh on a sample of the images, and index them all.

        A bad image is an error, unless there is an `on_error(image, error)` to call and go on.
        """
        states = checks.whole_number("n_states", self.n_states, 1, _native.MAX_STATES)
        seed, items = checks.seed(self.random_state), items_of(images, mask, ReadOptions.of(self))
        # A file that changes while it is being read then looks out of date, as it should.
        entries = [FileRecord.of(item.path) for item in items]
        with threads.limit(self.n_jobs):
            appearance = AppearanceFeatures.for_items(self.features, items)
            sample, unread = _read_sample(appearance, items, seed, on_error)
            encoder = FisherEncoder.fit(appearance, list(sample.values()), states, seed)
            sampled = map_batches(encoder.codes, list(sample.values()), "indexing")
            codes = dict(zip(sample, sampled, strict=True))
            codes |= _encode(encoder, items, unread, on_error)
        self._fitted, self._batches, self._entries = encoder, [], []
        return self._append(codes, entries)

    def add(
        self, images: ImageLike, *, mask: ImageLike | None = None, on_error: OnError = None
    ) -> Self:
        """Index more images under the same mesh. After an error, none of them is added."""
        encoder, items = self._model, items_of(images, mask, ReadOptions.of(self))
        entries = [FileRecord.of(item.path) for item in items]
        with threads.limit(self.n_jobs):
            return self._append(_encode(encoder, items, range(len(items)), on_error), entries)

    def _append(self, codes: dict[int, Code], entries: Sequence[FileRecord]) -> Self:
        if places := sorted(codes):
            self._batches.append(np.array([codes[place] for place in places]))
            self._entries += [entries[place] for place in places]
        return self

    def remove(self, indices: ArrayLike) -> Self:
        """Forget the images at these places. Later ones move up."""
        places = np.atleast_1d(indices)
        if places.size:
            if places.dtype.kind not in "iu" or places.min() < 0 or places.max() >= self.n_images_:
                raise ValueError(f"indices must be whole numbers from 0 to {self.n_images_ - 1}")
            kept = np.delete(np.arange(self.n_images_), places)
            self._batches, self._entries = [self._codes[kept]], [self._entries[i] for i in kept]
        return self

    def query(self, image: ImageLike, k: int = 10, *, mask: ImageLike | None = None) -> Any:
        """The `k` nearest images, or all if there are fewer: `.indices` and `.distances`.

        A list gives a list.
        """
        source = ImageSource(image, mask, ReadOptions.of(self))
        found = [self._nearest(item, k) for item in source.inputs]
        return found if source.is_list or len(found) > 1 else found[0]

    def _nearest(self, item: ImageInput, k: int) -> Matches:
        encoder, codes = self._model, self._codes
        k = min(checks.whole_number("k", k, 1, 2**63), len(codes))
        with threads.limit(self.n_jobs):
            (code,) = encoder.codes([encoder.appearance.read(item)])
            if not len(codes):
                return Matches(np.empty(0, np.int64), np.empty(0))
            distances = _native.cosine_distances(codes, code[None])[:, 0]
            if self.rerank:
                nearest = reranking.smallest(distances, min(reranking.SHORT_LIST, len(codes)))
                distances[nearest] *= reranking.discounts(code, codes[nearest])
        indices = reranking.smallest(distances, k)
        return Matches(indices, distances[indices].astype(np.float64))

    @property
    def n_images_(self) -> int:
        return len(self._listed)

    def __len__(self) -> int:
        return len(vars(self).get("_entries", ()))

    def __bool__(self) -> bool:
        return True

    @property
    def paths_(self) -> list[str | None]:
        """Each image's path as it was given, or None if it was not a file."""
        return [entry.path for entry in self._listed]

    @property
    def locations_(self) -> list[str | None]:
        """The same paths, made absolute."""
        return [entry.location for entry in self._listed]

    @property
    def is_outgrown_(self) -> bool:
        """Whether the mesh was trained on so few of the images that `fit` would match better."""
        trained_on = self._model.trained_on
        return trained_on < TRAINING_IMAGES and self.n_images_ > _OUTGROWN * trained_on

    def outdated(self) -> list[int]:
        """The places of the files that have changed or gone since they were indexed."""
        stamps = ((entry.stamp, FileRecord.of(entry.location).stamp) for entry in self._listed)
        return [place for place, (then, now) in enumerate(stamps) if then != now]

    def relocate(self, folder: str | os.PathLike[str]) -> Self:
        """Find the images that were moved or copied to `folder` together with the saved index."""
        old, new = self._home + os.sep, os.path.realpath(folder) + os.sep
        if self._home and old != new:
            self._entries = [entry.moved(old, new) for entry in self._listed]
        return self

    @property
    def _listed(self) -> list[FileRecord]:
        _ = self._model  # Raises the error of an index that is not fitted.
        return self._entries

    @property
    def _codes(self) -> Code:
        if len(self._batches) > 1:
            self._batches = [np.concatenate(self._batches)]
        return self._batches[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the index, with its paths, to an `.npz` file, which `markovmesh.load` reads."""
        self._home = os.path.split(os.path.realpath(path))[0]
        super().save(path)

    def _to_arrays(self) -> dict[str, Array]:
        # As text, names take only their own length, and keep bytes that are not valid UTF-8.
        entries = np.frombuffer(json.dumps(self._listed).encode(), np.uint8)
        return {
            **self._model.to_arrays(),
            **schema.INDEX.write(codes=self._codes, entries=entries, home=self._home),
        }

    def _from_arrays(self, arrays: dict[str, Array]) -> None:
        encoder, saved = FisherEncoder.from_arrays(arrays), schema.INDEX.read(arrays)
        codes = saved["codes"]
        entries = [
            FileRecord(path, location, stamp and tuple(stamp))
            for path, location, stamp in json.loads(saved["entries"].tobytes())
        ]
        if not {type(name) for entry in entries for name in entry[:2]} <= {str, type(None)}:
            raise ValueError("its paths are not text")
        (probe,) = encoder.codes([np.zeros((1, 2, 2, len(encoder.appearance.floor)), np.float32)])
        if codes.dtype != np.int8 or codes.shape != (len(entries), len(probe)):
            raise ValueError(f"it has codes of shape {codes.shape} for {len(entries)} images")
        self._fitted, self._batches, self._entries = encoder, [np.ascontiguousarray(codes)], entries
        self._home = saved["home"]


def _fail(item: ImageInput, place: int, error: Exception, on_error: OnError) -> None:
    if on_error is None:
        error.add_note(f"It is at place {place} among the images.")
        raise error
    on_error(item.path if isinstance(item.image, RemoteImage) and item.path else item.image, error)


def _read_sample(
    appearance: AppearanceFeatures, items: Sequence[ImageInput], seed: int, on_error: OnError
) -> tuple[dict[int, Sites], list[int]]:
    """The sites of some readable images by their places, and the places that were not tried."""
    unread = np.random.Generator(np.random.PCG64(seed)).permutation(len(items)).tolist()
    sample: dict[int, Sites] = {}
    while unread and (wanted := TRAINING_IMAGES - len(sample)):
        places, unread = sorted(unread[:wanted]), unread[wanted:]
        read = map_each(partial(attempt, appearance.read), [items[at] for at in places], "reading")
        for place, sites in zip(places, read, strict=True):
            if isinstance(sites, Exception):
                _fail(items[place], place, sites, on_error)
            else:
                sample[place] = sites
    if not sample:
        raise ValueError("there is no image to index: none was given, or none can be read")
    return sample, sorted(unread)


def _encode(
    encoder: FisherEncoder, items: Sequence[ImageInput], places: Sequence[int], on_error: OnError
) -> dict[int, Code]:
    codes = {}
    encoded = map_batches(encoder.encode, [items[place] for place in places], "indexing")
    for place, code in zip(places, encoded, strict=True):
        if isinstance(code, Exception):
            _fail(items[place], place, code, on_error)
        else:
            codes[place] = code
    return codes
