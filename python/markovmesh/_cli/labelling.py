"""Labels each image of a batch and writes its files: small ones together, large ones by windows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import _io
from .._base import progress
from .._base.parallel import attempt, map_batches
from .._base.types import Array, Box
from .._input.image import Image
from .._io import Windowed
from . import label_table, segment_outputs
from .batch import ScannedImage
from .report import BAD_INPUT, Report
from .segment_outputs import Destinations, OutputKind
from .tables import write_csv

#: An image with no more values than this cannot keep the threads and the vectors busy alone.
_SMALL = 1 << 20


class LabellingResult(NamedTuple):
    item: ScannedImage
    details: dict[str, Any]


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


def announce(
    written: LabellingResult, paths: Destinations, report: Report, summary: str = ""
) -> None:
    name, named = written.item.source.name, {kind.value: str(path) for kind, path in paths.items()}
    if written.item.is_empty:
        report.warning(f"{name} has no valid pixels, so all its labels are missing")
    details = {"input": name, "outputs": named, "shape": written.item.shape, **written.details}
    report.result(f"{name}{summary} -> {', '.join(named.values())}", details)


@dataclass(frozen=True)
class StateWriter:
    """Writes the states of a mesh or a tree, and all that is made from them."""

    plan: Mapping[ScannedImage, Destinations]
    first_label: int
    table: Path | None
    report: Report

    def run(self, items: Sequence[ScannedImage], work: Work, together: int = 8) -> None:
        rows = []
        for written in work_through(items, work, self.report, together):
            item, states = written.item, written.details["states"]
            announce(
                written, self.plan[item], self.report, f": {states} state{'s' * (states != 1)}"
            )
            rows += [
                label_table.as_csv_row(item.source.name, row) for row in written.details["labels"]
            ]
        if self.table is not None and rows:
            write_csv(self.table, rows)
            self.report.record["table"] = str(self.table)

    def write_all(self, model: Any, batch: Sequence[ScannedImage]) -> list[LabellingResult]:
        images = [item.load() for item in batch]
        labels = model.predict(images) if len(batch) > 1 else [None]
        return list(map(partial(self.write, model), batch, images, labels))

    def write(
        self, model: Any, item: ScannedImage, image: Image, known: Array | None = None
    ) -> LabellingResult:
        """Write one image's outputs. Its labels are computed here unless they are `known`."""
        paths, raster, states = self.plan[item], image.grid, int(model.n_states_)
        stats = (
            label_table.LabelStats(raster, states) if self.table or self.report.as_json else None
        )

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
        sizes = stats.rows(self.first_label) if stats else []
        return LabellingResult(
            item, {"states": states, "converged": bool(model.converged_), "labels": sizes}
        )
