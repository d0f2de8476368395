"""The model for errors that come in patches, about which the neighbours can teach nothing.

Evidence is pooled between edges, and a site that edges cut off keeps its own. The constants were
chosen on the tuning sets of benches/strokes.py.
"""

import numpy as np

from .._base.probability import normalised
from .._base.types import Floats
from .._models.tree_prior import MeanFieldCrf
from .._training.class_shares import ClassShares
from .._training.patch_batch import PatchBatch
from .colours import ColourEvidence
from .guide import Guide
from .model import Smoother, floors_for

_FLOOR = 0.1
#: To the trees, about forty sites of a patch are worth one independent site.
_TEMPERATURE = 0.025
#: The log-odds that a label continues across an unbroken link.
_COUPLING = 6.0
#: The steps that break half the links: of the image, in its typical steps, and of the
#: probabilities, which stand in for it as far as it is not trusted.
_IMAGE_STEP, _PROBABILITY_STEP = 4.3, 0.34
#: Doubt is the mark of thin structures, so those steps shrink by this power of the confidence.
_DOUBT_POWER = 7
#: Edges hold the outlines in place, so with an image the shares are corrected this much further.
_EXTRA_OFFSET = 0.15
#: The colours' weight after a sure classifier, and its rise with the probabilities' Gini impurity.
_COLOUR_WEIGHT, _COLOUR_WEIGHT_PER_IMPURITY = 0.15, 1.5
#: Colours are weighed against the shares to this power; at 1, pooling would spread rare classes.
_SHARES_POWER = 0.65


def cautious_model(
    batch: PatchBatch, guide: Guide | None, shares: ClassShares, priors: Floats | None, seed: int
) -> Smoother:
    classes = len(shares.soft)
    trust = guide.trust(batch) if guide else 0.0
    doubt = shares.typical_confidence**-_DOUBT_POWER
    colours = None
    if guide and trust > 0:
        impurity = 1 - classes * float(np.square(batch.points).mean())
        weight = trust * (_COLOUR_WEIGHT + _COLOUR_WEIGHT_PER_IMPURITY * impurity)
        evened = normalised(shares.soft**_SHARES_POWER)
        colours = ColourEvidence.fit(batch, guide.colours, evened, weight, seed)
    return Smoother(
        floors_for(shares, _FLOOR),
        shares.offsets(priors) * (1 + _EXTRA_OFFSET * trust),
        _TEMPERATURE,
        np.tile(normalised(np.exp(_COUPLING * np.eye(classes))), (3, 1, 1)),
        np.full(classes, 1 / classes),
        image_gain=doubt * trust / (_IMAGE_STEP * guide.step) if guide else 0.0,
        probability_gain=doubt * (1 - trust) / _PROBABILITY_STEP,
        ceiling=0.97,
        crf=MeanFieldCrf.nearest(2.0, 1 / _TEMPERATURE, batch.is_volume),
        colours=colours,
        trees=4,
        kept=0.35,
    )
