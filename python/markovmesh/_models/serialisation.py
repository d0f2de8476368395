"""Turns a fitted HMM into the arrays of a model file, and back."""

from typing import Any

from .._base import checks
from .._base.types import Array
from .._features.preprocessor import Preprocessor
from .._features.registry import feature_class
from .._features.scaling import Scaling
from .._features.user import UserFeatures
from .._input.spec import InputSpec
from . import schema
from .background import RoughBackground
from .bias_field import BiasField
from .emissions import Emissions, Gaussians, Histograms
from .fitted import Fitted
from .mesh_prior import MeshPrior
from .outlines import Outlines
from .parameters import Parameters, PriorT
from .tree_prior import EdgeModel, MeanFieldCrf, TreePrior


def hmm_to_arrays(model: Fitted[Any]) -> dict[str, Array]:
    preprocessor, emissions, prior = (
        model.preprocessor,
        model.parameters.emissions,
        model.parameters.prior,
    )
    arrays = {
        **schema.FIT.write(model),
        **schema.INPUT_SPEC.write(preprocessor.spec),
        **schema.FEATURES.write(preprocessor.features),
        **schema.SCALING.write(preprocessor.scaling),
        **(schema.GAUSSIANS if isinstance(emissions, Gaussians) else schema.HISTOGRAMS).write(
            emissions
        ),
        **schema.BIAS_FIELD.write(emissions.bias_field),
        **schema.BACKGROUND.write(model.background),
    }
    if isinstance(prior, MeshPrior):
        return arrays | schema.MESH_PRIOR.write(prior) | schema.OUTLINES.write(prior.outlines)
    return arrays | tree_prior_to_arrays(prior)


def tree_prior_to_arrays(prior: TreePrior) -> dict[str, Array]:
    return (
        schema.TREE_PRIOR.write(prior)
        | schema.EDGE_MODEL.write(prior.edges)
        | schema.CRF.write(prior.crf)
    )


def mesh_from_arrays(arrays: dict[str, Array]) -> Fitted[MeshPrior]:
    outlines = Outlines(**schema.OUTLINES.read(arrays)) if schema.OUTLINES.is_in(arrays) else None
    return _with_prior(
        arrays, MeshPrior(**schema.MESH_PRIOR.read(arrays), outlines=outlines).checked()
    )


def tree_from_arrays(arrays: dict[str, Array]) -> Fitted[TreePrior]:
    return _with_prior(arrays, tree_prior_from_arrays(arrays))


def tree_prior_from_arrays(arrays: dict[str, Array]) -> TreePrior:
    is_volume = schema.INPUT_SPEC.read(arrays)["ndim"] == 3
    edges = schema.EDGE_MODEL.read(arrays)
    prior = TreePrior(
        **schema.TREE_PRIOR.read(arrays),
        edges=EdgeModel(**edges, is_volume=is_volume) if edges else None,
        crf=crf_from_arrays(arrays),
    )
    TreePrior.given(prior.tables, prior.shares)
    return prior


def crf_from_arrays(arrays: dict[str, Array]) -> MeanFieldCrf | None:
    if not (saved := schema.CRF.read(arrays)):
        return None
    saved.setdefault("is_volume", schema.INPUT_SPEC.read(arrays)["ndim"] == 3)
    return MeanFieldCrf(**saved)


def _with_prior(arrays: dict[str, Array], prior: PriorT) -> Fitted[PriorT]:
    features, fit = schema.FEATURES.read(arrays), schema.FIT.read(arrays)
    preprocessor = Preprocessor(
        InputSpec(**schema.INPUT_SPEC.read(arrays)),
        (UserFeatures if "function" in features else feature_class(features["name"]))(**features),
        Scaling(**schema.SCALING.read(arrays)),
    )
    checks.seed(fit["seed"])
    background = RoughBackground(**parts) if (parts := schema.BACKGROUND.read(arrays)) else None
    if background:
        background.check(len(preprocessor.scaling.floor))
    return Fitted(preprocessor, Parameters(_emissions(arrays), prior), **fit, background=background)


def _emissions(arrays: dict[str, Array]) -> Emissions:
    if schema.HISTOGRAMS.is_in(arrays):
        return Histograms(**schema.HISTOGRAMS.read(arrays))
    bias_field = BiasField(**parts) if (parts := schema.BIAS_FIELD.read(arrays)) else None
    gaussians = Gaussians(**schema.GAUSSIANS.read(arrays), bias_field=bias_field)
    gaussians.check()
    return gaussians
