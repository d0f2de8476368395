"""What lies around a site: its features blurred, its position, and a first guess at the classes.

The first guess comes from a small network on a coarse grid. Blurred ever more widely, it tells the
final classifier which classes lie above and below a site and which share the scene with it
(auto-context: Tu and Bai, 2010).
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .. import _native
from .._base import checks
from .._base.boxes import grow
from .._base.types import Array, Sites
from .._models import schema
from .describer import Describer, Layer, Tile, start_of
from .examples import Survey
from .learners import Network

#: A width of blur is used if the labels cover this many cells of it. With fewer, a classifier would
#: learn the places of the labels by heart.
_MIN_CELLS = 32
#: The corners of a unit cube. Interpolated, they give each site's coordinates.
_CORNERS = np.ascontiguousarray(np.moveaxis(np.indices((2, 2, 2), np.float32), 0, -1))


@dataclass(frozen=True)
class Scene:
    """A tile, described. All grids are those of its context."""

    tile: Tile
    guide: Sites
    pyramid: list[Layer]  #: the blocks' own features, and then halved again and again


@dataclass(frozen=True)
class Context:
    """Widths are counted in halvings of the grid of sites."""

    blurs: Array  #: of the features that the classifier sees; 0 is a block's own
    has_position: bool = False
    coarse: int = 0  #: of the grid on which the first guess is made
    spreads: Array | None = None  #: of the first guess, from `coarse + 1` up
    guesser: Network | None = None

    @classmethod
    def plan(cls, describer: Describer, survey: Survey) -> Self:
        """As much context as there are labels to learn it from."""
        if describer.features != "texture":
            return cls(np.zeros(1, int))
        ndim = describer.signature.ndim

        def halvings(*widths: int) -> Array:
            counts = np.log2(np.array(widths, np.float64) / describer.side)
            return np.unique(np.rint(counts).clip(0).astype(int))

        def affordable(*widths: int) -> list[int]:
            return [width for width in widths if survey.area >= _MIN_CELLS * width**ndim]

        widths = [1, 4] if ndim == 3 else [1, 4, 16, *[64] * survey.is_rich]
        plain = cls(halvings(*widths))
        if not survey.is_rich:
            return plain
        coarse = int(halvings(4 if ndim == 3 else 8)[0])
        spreads = halvings(*affordable(8, 16, 64) if ndim == 3 else affordable(32, 128, 512))
        has_position = survey.has_many_images and not survey.is_sparse
        return replace(
            plain,
            has_position=has_position,
            coarse=coarse,
            spreads=np.unique(spreads.clip(coarse + 1)),
        )

    def margin(self, describer: Describer) -> int:
        """The sites that must be read around a tile, in whole cells of the widest blur."""
        cell = 1 << self._depth
        reach = 2.5 * cell + 2**describer.scales / describer.side
        return cell * math.ceil(max(reach, 8 if describer.is_volume else 16) / cell)

    @property
    def _depth(self) -> int:
        return max(int(self.blurs[-1]), 0 if self.spreads is None else self.coarse + 1)

    def describe(self, describer: Describer, tiles: list[Tile]) -> list[Scene]:
        guides = describer.guides(tiles)
        pyramids = _pyramids(describer.own_features(tiles, guides), self._depth)
        return [Scene(*parts) for parts in zip(tiles, guides, pyramids, strict=True)]

    def _position(self, tile: Tile) -> list[Layer]:
        layer = Layer(_CORNERS, step=tuple(1 / max(n - 1, 1) for n in tile.grid))
        return [layer.seen_from(start_of(tile.context))] * self.has_position

    def first_layers(self, scene: Scene) -> list[Layer]:
        """What the guesser sees."""
        return scene.pyramid[self.coarse : self.coarse + 2] + self._position(scene.tile)

    def guesses(self, scenes: list[Scene]) -> list[Sites]:
        """The first guess at each scene, halved once more than its grid."""
        assert self.guesser is not None
        grids = []
        for scene in scenes:
            layers = [it.seen_from((0, 0, 0), 2**self.coarse) for it in self.first_layers(scene)]
            grids.append((layers, layers[0].cells.shape[:3]))
        guesses = self.guesser.classify(grids)
        for guess, (layers, _) in zip(guesses, grids, strict=True):
            guess[np.isnan(layers[0].cells[..., 0])] = np.nan
        return _native.halve(guesses)

    def overview(self, describer: Describer, tiles: list[Tile]) -> list[Layer] | None:
        """For an image of several tiles, the spread guesses: they reach further than any margin."""
        if self.guesser is None or len(tiles) == 1:
            return None
        cell = 2 ** (self.coarse + 1)
        shape = [-(-n // cell) for n in tiles[0].grid]
        whole = np.empty((*shape, len(self.guesser.output_biases)), np.float32)
        narrow = replace(self, blurs=self.blurs[:1])
        for tile in tiles:
            tile = replace(tile, context=grow(tile.core, narrow.margin(describer), tile.grid))
            (guess,) = self.guesses(narrow.describe(describer, [tile]))
            core, inner = (
                tuple(slice(span.start // cell, -(-span.stop // cell)) for span in box)
                for box in (tile.core, tile.inner)
            )
            whole[core] = guess[inner]
        return self._spread([whole])[0]

    def _spread(self, guesses: list[Sites]) -> list[list[Layer]]:
        assert self.spreads is not None
        first, cell = self.coarse + 1, 2 ** (self.coarse + 1)
        layers = [Layer.spaced(guess, [1 / cell] * 3) for guess in guesses]
        results = []
        for pyramid in _pyramids(layers, int(self.spreads[-1]) - first):
            # Roots let a class that is seen only a little still be heard.
            near, *far = (
                pyramid[level]._replace(cells=np.sqrt(pyramid[level].cells))
                for level in [0, *(self.spreads - first)]
            )
            results.append([near.seen_from((0, way * 1.5 * cell, 0)) for way in (-1, 1)] + far)
        return results

    def _blurred(self, scene: Scene) -> list[Layer]:
        """All features at the chosen blurs, and the few mean colours at those in between."""
        colours = scene.guide.shape[-1]
        return [
            layer if blur in self.blurs else layer._replace(cells=layer.cells[..., :colours].copy())
            for blur, layer in enumerate(scene.pyramid[: self.blurs[-1] + 1])
        ]

    def layers(self, scenes: list[Scene], overviews: list[list[Layer] | None]) -> list[list[Layer]]:
        """What the final classifier sees. `overviews` has each scene's image's `overview`."""
        whole = [scene for scene, seen in zip(scenes, overviews, strict=True) if seen is None]
        spread = iter(self._spread(self.guesses(whole)) if self.guesser and whole else [])
        return [
            self._blurred(scene)
            + self._position(scene.tile)
            + [layer.seen_from(start_of(scene.tile.context)) for layer in seen or next(spread, [])]
            for scene, seen in zip(scenes, overviews, strict=True)
        ]

    def to_arrays(self) -> dict[str, Array]:
        guesser = {} if self.guesser is None else schema.FIRST_STAGE.write(self.guesser)
        return schema.AUTO_CONTEXT.write(self) | guesser

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        context = cls(**schema.AUTO_CONTEXT.read(arrays))
        for halvings in context.blurs.tolist():
            checks.whole_number("a blur", halvings, 0, min(6, context.blurs[-1]))
        if context.spreads is None:
            return context
        checks.whole_number("the coarse grid", context.coarse, 0, 3)
        for halvings in context.spreads.tolist():
            checks.whole_number(
                "a spread", halvings, context.coarse + 1, min(9, context.spreads[-1])
            )
        return replace(context, guesser=Network(**schema.FIRST_STAGE.read(arrays)))


def _pyramids(layers: list[Layer], halvings: int) -> list[list[Layer]]:
    pyramids = [[layer] for layer in layers]
    for _ in range(halvings):
        halved = _native.halve([pyramid[-1].cells for pyramid in pyramids])
        for pyramid, cells in zip(pyramids, halved, strict=True):
            pyramid.append(Layer.spaced(cells, (step / 2 for step in pyramid[-1].step)))
    return pyramids
