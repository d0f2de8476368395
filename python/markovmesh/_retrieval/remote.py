"""Collections that Dask holds: each image is read and encoded by the worker that has it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._input.image import LazyImage, is_dask, is_instance, is_path, unlabelled
from .._input.lazy import compute, delayed, shared_once


@dataclass(frozen=True, eq=False)
class RemoteImage(LazyImage):
    """An image in a partition that is still to be computed."""

    partition: Any  #: a `Delayed` sequence of images
    position: int
    path: str | None = None

    def load(self) -> Any:
        return self.partition[self.position].compute()


def listed(images: Any) -> list[Any]:
    """The images of a collection, with those that Dask holds as `RemoteImage`."""
    if is_dask(images):
        stack = unlabelled(images)
        blocks = stack.rechunk(dict.fromkeys(range(1, stack.ndim), -1)).to_delayed().ravel()
        sizes = zip(blocks, stack.chunks[0], strict=True)
        return [RemoteImage(block, position) for block, size in sizes for position in range(size)]
    if is_instance(images, "dask.bag", "Bag"):
        partitions = [delayed(list)(part) for part in images.to_delayed()]
        paths = zip(partitions, compute(*map(delayed(_paths), partitions)), strict=True)
        return [RemoteImage(part, *entry) for part, names in paths for entry in enumerate(names)]
    return [
        RemoteImage(delayed([image]), 0)
        if is_dask(image) or is_instance(image, "dask.delayed", "Delayed")
        else image
        for image in images
    ]


def _paths(images: Sequence[Any]) -> list[str | None]:
    return [os.fspath(image) if is_path(image) else None for image in images]


def map_remote(
    work: Callable[[list[Any], list[Any]], list[Any]],
    images: Sequence[RemoteImage],
    extras: Sequence[Any],
) -> list[Any]:
    """A result for each image, from one call of `work(images, their extras)` for each partition."""
    groups: dict[Any, list[int]] = {}
    for place, image in enumerate(images):
        groups.setdefault(image.partition.key, []).append(place)
    task = shared_once(work)
    tasks = [
        delayed(_work_on)(
            task,
            images[places[0]].partition,
            [images[place].position for place in places],
            [extras[place] for place in places],
        )
        for places in groups.values()
    ]
    results: dict[int, Any] = {}
    for places, found in zip(groups.values(), compute(*tasks), strict=True):
        results |= zip(places, found, strict=True)
    return [results[place] for place in range(len(images))]


def _work_on(work: Any, partition: Sequence[Any], positions: list[int], extras: list[Any]) -> Any:
    return work([partition[position] for position in positions], extras)
