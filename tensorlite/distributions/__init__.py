"""Probability distributions: sampling, densities, entropies and divergences, all differentiable."""

import importlib.machinery as _machinery
import importlib.util as _util
import re as _re
import sys as _sys

from . import _combined, _continuous, _derived, _discrete, _gaussians, constraints, kl, transforms, utils
from ._combined import Independent, MixtureSameFamily, TransformedDistribution
from ._continuous import (
    Beta,
    Cauchy,
    Chi2,
    Dirichlet,
    Exponential,
    FisherSnedecor,
    Gamma,
    Gumbel,
    Laplace,
    Normal,
    StudentT,
    Uniform,
    VonMises,
)
from ._derived import (
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Kumaraswamy,
    LogisticNormal,
    LogNormal,
    Pareto,
    RelaxedBernoulli,
    RelaxedOneHotCategorical,
    Weibull,
)
from ._discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Geometric,
    Multinomial,
    NegativeBinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    Poisson,
)
from ._gaussians import LowRankMultivariateNormal, MultivariateNormal
from ._matrices import LKJCholesky, Wishart
from ._removable import ContinuousBernoulli, GeneralizedPareto
from .constraint_registry import biject_to, transform_to
from .distribution import Distribution
from .exp_family import ExponentialFamily
from .kl import kl_divergence, register_kl
from .transforms import *

_IRREGULAR_HOMES = {
    "StudentT": "studentT",
    "ExponentialFamily": "exp_family",
    "LKJCholesky": "lkj_cholesky",
    "FisherSnedecor": "fishersnedecor",
    "LowRankMultivariateNormal": "lowrank_multivariate_normal",
    "OneHotCategoricalStraightThrough": "one_hot_categorical",
    "LogitRelaxedBernoulli": "relaxed_bernoulli",
    "ExpRelaxedCategorical": "relaxed_categorical",
    "RelaxedOneHotCategorical": "relaxed_categorical",
}


def _add_import_paths(*kinds: type) -> None:
    """PyTorch has a module for each class, such as ``log_normal`` for ``LogNormal``, and programs import from them."""
    for kind in kinds:
        home = _IRREGULAR_HOMES.get(kind.__name__) or _re.sub(r"\B(?=[A-Z])", "_", kind.__name__).lower()
        spec = _machinery.ModuleSpec(f"{__name__}.{home}", None)
        globals()[home] = _sys.modules.setdefault(spec.name, _util.module_from_spec(spec))
        setattr(globals()[home], kind.__name__, kind)


_add_import_paths(
    *(kind for kind in list(globals().values()) if isinstance(kind, type) and issubclass(kind, Distribution)),
    _derived.LogitRelaxedBernoulli,
    _derived.ExpRelaxedCategorical,
)
