"""Labels each image of a batch and writes its files: small ones together, large ones by windows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from .. import _io
from .._base import progress
from .._base.parallel import attempt, map_batches
from .._base.types import Array, Box
from .._input.image import Image
from .._input.results import with_time
from .._io import Windowed
from . import label_table, segment_outputs, time_points
from .batch import ScannedImage
from .label_table import Label, LabelStats
from .objects import ObjectRequest
from .report import BAD_INPUT, Report, counted
from .segment_outputs import Destinations, OutputKind
from .tables import Columns, ObjectTable, write_csv

_PER_TIME_POINT = frozenset(OutputKind) - {OutputKind.MODEL}
#: An image with no more values than this cannot keep the threads and the vectors busy alone.
_SMALL = 1 << 20


class LabellingResult(NamedTuple):
    item: ScannedImage
    details: dict[str, Any]
    objects: Columns | None = None


Work = Callable[[Sequence[ScannedImage]], list[LabellingResult]]


def work_through(
    items: Sequence[ScannedImage], work: Work, report: Report, together: int = 8
) -> Iterator[LabellingResult]:
    """What `work` wrote for each item, in order. Items that fail are reported."""

    def guarded(batch: Sequence[ScannedImage]) -> list[LabellingResult | Exception]:
        if not isinstance(written := attempt(work, batch, BAD_INPUT), Exception):
            return [*written]
        # One bad image must not cost the others their results.
        return [written] if len(batch) == 1 else [guarded([item])[0] for item in batch]

    def outcomes() -> Iterator[LabellingResult | Exception]:
        for is_small, run in groupby(items, lambda item: item.n_values <= _SMALL):
            if is_small:
                yield from map_batches(guarded, list(run), together)
            else:
                yield from (guarded([item])[0] for item in run)

    return report.successes([item.source.name for item in items], outcomes(), "labelling")


@dataclass(frozen=True)
class Writer:
    """Writes what is made from any model's labels: tables, objects and overlays."""

    plan: Mapping[ScannedImage, Destinations]
    table: Path | None
    objects: ObjectRequest | None
    report: Report

    def run(self, items: Sequence[ScannedImage], work: Work, together: int = 8) -> None:
        rows, objects = [], self.objects and ObjectTable(self.objects.table)
        for written in work_through(items, work, self.report, together):
            name = written.item.source.name
            self._announce(written)
            rows += [label_table.as_csv_row(name, row) for row in written.details["labels"]]
            if objects and written.objects:
                objects.add(name, written.objects)
        if self.table is not None and rows:
            write_csv(self.table, rows)
            self.report.record["table"] = str(self.table)
        if self.objects and objects:
            self.objects.tell_labels(self.report)
            objects.write(self.report)

    def _announce(self, written: LabellingResult) -> None:
        item, details = written.item, written.details
        name, named = item.source.name, {kind.value: str(p) for kind, p in self.plan[item].items()}
        if item.is_empty:
            self.report.warning(f"{name} has no valid pixels, so all its labels are missing")
        nouns = (noun for noun in ("state", "object") if f"{noun}s" in details)
        summary = ", ".join(counted(details[f"{noun}s"], noun) for noun in nouns)
        self.report.result(
            f"{name}{summary and ': '}{summary} -> {', '.join(named.values())}",
            {"input": name, "outputs": named, "shape": item.full_shape, **details},
        )

    def through_time(
        self,
        item: ScannedImage,
        write: Callable[[Self, ScannedImage], LabellingResult],
        first_label: int = 0,
    ) -> LabellingResult:
        """Write a time-lapse as `write` does an image. Rows gain the number of their time point."""
        paths = {kind: path for kind, path in self.plan[item].items() if kind in _PER_TIME_POINT}

        def write_one(one: ScannedImage, own: Destinations) -> LabellingResult:
            # The time point itself would keep its pixels alive.
            return write(replace(self, plan={one: own}), one)._replace(item=item)

        done = time_points.write_each(item, paths, write_one, first_label)
        rows = [{"time": at} | row for at, one in enumerate(done) for row in one.details["labels"]]
        details = done[0].details | {"labels": rows}
        if not self.objects:
            return LabellingResult(item, details)
        objects = with_time([one.objects for one in done])
        return LabellingResult(item, details | {"objects": len(objects["label"])}, objects)

    def stats_for(self, image: Image, known: Sequence[Label]) -> LabelStats | None:
        return LabelStats(image.grid, known) if self.table or self.report.as_json else None

    def finish(
        self, done: LabellingResult, image: Image, labels: Array, known: Sequence[Label]
    ) -> LabellingResult:
        """Write the objects and the overlay. `labels` are places in `known`, or -1."""
        paths = self.plan[done.item]
        if not self.objects:
            segment_outputs.write_overlay(paths, labels, image)
            return done
        objects, columns = self.objects.find(labels, known, image, done.item.as_recorded(image))
        segment_outputs.write_objects(paths, objects, image)
        return LabellingResult(
            done.item, done.details | {"objects": len(columns["label"])}, columns
        )


@dataclass(frozen=True)
class StateWriter(Writer):
    """Writes the states of a mesh or a tree, and all that is made from them."""

    first_label: int

    def labels_of(self, states: int) -> list[Label]:
        return [Label(state + self.first_label) for state in range(states)]

    def write_all(self, model: Any, batch: Sequence[ScannedImage]) -> list[LabellingResult]:
        if any(item.times for item in batch):
            return [self._write_any(model, item) for item in batch]
        images = [item.load() for item in batch]
        labels = model.predict(images) if len(batch) > 1 else [None]
        return list(map(partial(self.write, model), batch, images, labels))

    def _write_any(self, model: Any, item: ScannedImage) -> LabellingResult:
        if not item.times:
            return self.write(model, item, item.load())
        done = self.through_time(
            item, lambda writer, one: writer._write_any(model, one), self.first_label
        )
        if path := self.plan[item].get(OutputKind.MODEL):
            model.save(path)
        return done

    def write(
        self, model: Any, item: ScannedImage, image: Image, known: Array | None = None
    ) -> LabellingResult:
        """Write one image's outputs. Its labels are computed here unless they are `known`."""
        paths, raster, states = self.plan[item], image.grid, int(model.n_states_)
        stats = self.stats_for(image, self.labels_of(states))

        def label(window: Box) -> Array:
            """Labels are computed, and counted, as the file's writer asks for each window."""
            with progress.reporting(None):
                part: Array = (
                    model.predict(image.limited_to(window)) if known is None else known[window]
                )
            if stats:
                stats.add(window, part)
            return part

        shape = item.shape
        labels: Any = Windowed(shape, np.dtype(np.int16), label, shape, len(shape), "labelling")
        has_pictures = not segment_outputs.PICTURES.isdisjoint(paths)
        if has_pictures:
            labels = _io.in_memory(labels)
        _io.write_checked_labels(
            paths[OutputKind.LABELS], labels, states - 1, True, raster, self.first_label
        )
        if has_pictures:
            segment_outputs.write_pictures(paths, model, image, labels)
        if OutputKind.MODEL in paths:
            model.save(paths[OutputKind.MODEL])
        sizes = stats.rows() if stats else []
        details = {"states": states, "converged": bool(model.converged_), "labels": sizes}
        return self.finish(LabellingResult(item, details), image, labels, self.labels_of(states))
