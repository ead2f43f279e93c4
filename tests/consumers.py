"""Real array API consumers on tensors, against their own NumPy results.

A program, since SciPy reads SCIPY_ARRAY_API at import. ``test_consumers.py`` runs it with the name under which to
import the library, and it prints a line for each call.
"""

import importlib
import sys
import traceback

import array_api_extra as xpx
import einops.array_api
import numpy as np
import sklearn
from scipy import fft, integrate, special, stats
from scipy.spatial.transform import Rotation
from sklearn import decomposition, discriminant_analysis, linear_model, metrics, preprocessing

T = importlib.import_module(sys.argv[1])
ops = einops if sys.argv[1] == "torch" else einops.array_api
rng = np.random.default_rng(0)
X = rng.normal(size=(30, 4))
Y = X @ [1, -2, 0.5, 0] + rng.normal(size=30)


def fitted(model, x, y, *methods):
    model.fit(x, y)
    return [getattr(model, name)(x) if callable(getattr(model, name)) else getattr(model, name) for name in methods]


def classes(y):
    return (y > -1) * 1 + (y > 1) * 1


DIFFERENTIABLE = {
    "special.logsumexp": lambda x, y: (special.logsumexp(x, axis=1), special.logsumexp(y * x[:, 0])),
    "special.softmax": lambda x, y: special.softmax(x, axis=0),
    "overwriting": lambda x, y: (special.logsumexp(x, b=x * x), special.log_softmax(x, axis=1)),
    "stats.zscore": lambda x, y: stats.zscore(x, ddof=1),
    "stats moments": lambda x, y: (stats.skew(x), stats.kurtosis(x), stats.moment(x, 3), stats.sem(x)),
    "stats means": lambda x, y: (stats.gmean(x * x), stats.hmean(x * x + 1), stats.variation(x + 5)),
    "fft": lambda x, y: (fft.fft(x * (1 + 2j), axis=0), fft.irfft(fft.rfft(x, n=6)), fft.fftshift(fft.rfftn(x))),
    "integrate": lambda x, y: (integrate.trapezoid(x, axis=0), integrate.cumulative_trapezoid(x, initial=0)),
    "Rotation": lambda x, y: (
        (r := Rotation.from_quat(x)).as_matrix(),
        (r * r[0].inv()).apply(x[:, :3]),
        r.as_rotvec(),
    ),
    "Rotation angles": lambda x, y: Rotation.from_euler("xyz", x[:, :3] / 3).as_euler("zyx"),
    "einops": lambda x, y: (
        ops.rearrange(x, "(a b) c -> c b a", a=5),
        ops.reduce(x, "(a b) c -> a", "max", a=5),
        ops.reduce(x, "a b -> b", "mean"),
        ops.repeat(x, "a b -> b (a 2)"),
        ops.pack([x, x[:, 0]], "a *")[0],
    ),
    "extra": lambda x, y: (
        xpx.cov(x.T),
        xpx.kron(x[:2], x[2:5]),
        xpx.sinc(x),
        xpx.pad(x, 1),
        xpx.create_diagonal(x[0]),
    ),
    "extra.at": lambda x, y: (xpx.at(x)[x > 0].set(1, copy=True), xpx.apply_where(x > 0, x, special.softmax, abs)),
}
OTHERS = {
    "special functions": lambda x, y: (
        special.erf(x),
        special.gammaln(x),
        special.ndtr(x),
        special.betainc(2.0, 3.0, special.expit(x)),
    ),
    "stats tests": lambda x, y: (*stats.ttest_ind(x[:, 0], y), *stats.pearsonr(x[:, 0], y), *stats.ttest_1samp(x, 0.1)),
    "stats summaries": lambda x, y: (stats.describe(x).variance, stats.entropy(x * x), stats.quantile(x, 0.3)),
    "integrate.cumulative_simpson": lambda x, y: integrate.cumulative_simpson(x, dx=0.5, axis=0),
    "fft.dct": lambda x, y: fft.dct(x),
    "integrate.tanhsinh": lambda x, y: integrate.tanhsinh(lambda t: t * t, x[0], x[1]).integral,
    "Rotation.mean": lambda x, y: Rotation.from_rotvec(x[:, :3] / 4).mean().as_matrix(),
    "extra sets": lambda x, y: (xpx.nunique(classes(y)), xpx.isclose(x, x + x**9), xpx.setdiff1d(y, y[3:])),
    "PCA": lambda x, y: fitted(
        decomposition.PCA(2, svd_solver="full"), x, y, "transform", "components_", "score_samples"
    ),
    "PCA by eigh": lambda x, y: fitted(decomposition.PCA(2, svd_solver="covariance_eigh"), x, y, "transform"),
    "Ridge": lambda x, y: fitted(linear_model.Ridge(solver="svd"), x, y, "predict", "coef_"),
    "LogisticRegression": lambda x, y: [
        fitted(linear_model.LogisticRegression(tol=1e-12), x, labels, "predict", "predict_proba")
        for labels in (classes(y), (y > 0) * 1)
    ],
    "LDA": lambda x, y: fitted(discriminant_analysis.LinearDiscriminantAnalysis(), x, classes(y), "predict_proba"),
    "scalers": lambda x, y: [
        fitted(getattr(preprocessing, name)(), x, None, "transform")
        for name in ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "Normalizer")
    ],
    "pairwise metrics": lambda x, y: (metrics.pairwise.cosine_similarity(x), metrics.pairwise.rbf_kernel(x, x[:3])),
    "metrics": lambda x, y: (
        metrics.r2_score(y, x[:, 0]),
        metrics.mean_squared_error(x, x * x, multioutput="raw_values"),
        metrics.accuracy_score(classes(y), classes(x[:, 0])),
        metrics.f1_score(classes(y), classes(x[:, 0]), average=None),
        metrics.confusion_matrix(classes(y), classes(x[:, 0])),
    ),
}


def leaves(result):
    return [x for each in result for x in leaves(each)] if isinstance(result, tuple | list) else [result]


def compare(call, differentiable):
    x = T.tensor(X, requires_grad=differentiable)
    results = leaves(call(x, T.tensor(Y)))
    for got, wanted in zip(results, leaves(call(X, Y)), strict=True):
        assert isinstance(got, T.Tensor) or not np.ndim(wanted), type(got)
        np.testing.assert_allclose(got.numpy(force=True) if isinstance(got, T.Tensor) else got, wanted, 1e-6, 1e-7)
    for at, result in enumerate(results if differentiable else ()):
        weights, direction = rng.normal(size=result.shape), rng.normal(size=X.shape)
        (gradient,) = T.autograd.grad((result * T.tensor(weights)).real.sum(), x, retain_graph=True)
        above, below = (np.sum(leaves(call(X + h * direction, Y))[at] * weights).real for h in (1e-6, -1e-6))
        np.testing.assert_allclose(np.sum(gradient.numpy() * direction), (above - below) / 2e-6, 1e-5)


if sys.argv[1] == "torch":  # these overwrite what PyTorch's functions save, so backward raises, as it does in PyTorch
    OTHERS["overwriting"] = DIFFERENTIABLE.pop("overwriting")
sklearn.set_config(array_api_dispatch=True)
for name, call in (DIFFERENTIABLE | OTHERS).items():
    try:
        compare(call, name in DIFFERENTIABLE)
        print(f"{name}: ok")
    except Exception:
        print(f"{name}: {traceback.format_exc()}")
