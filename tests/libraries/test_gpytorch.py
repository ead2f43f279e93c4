"""GPyTorch and its linear operators, against the closed forms in NumPy and SciPy."""

import contextlib

import gpytorch
import numpy as np
import pytest
import scipy.stats
import torch
from gpytorch import settings, variational
from linear_operator import operators

RNG = np.random.default_rng(0)
POINTS, NEW = RNG.uniform(-2, 2, (20, 1)), np.array([[-0.5], [0.3]])
TARGETS = np.sin(2 * POINTS[:, 0])
X, Y, NOISE = torch.from_numpy(POINTS), torch.from_numpy(TARGETS), 0.1


def covariance(a, b, length=0.7):
    return np.exp(-((a - b.T) ** 2) / (2 * length**2))


def evidence(length):
    return scipy.stats.multivariate_normal(cov=covariance(POINTS, POINTS, length) + NOISE * np.eye(20)).logpdf(TARGETS)


def close(tensor, wanted, tolerance=1e-5):
    np.testing.assert_allclose(tensor.detach().numpy(), wanted, rtol=tolerance, atol=tolerance)


class Prior:
    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x.new_zeros(len(x)), self.kernel(x))


class Exact(Prior, gpytorch.models.ExactGP):
    def __init__(self):
        super().__init__(X, Y, gpytorch.likelihoods.GaussianLikelihood())
        self.kernel = gpytorch.kernels.RBFKernel()
        self.double().initialize(**{"kernel.lengthscale": 0.7, "likelihood.noise": NOISE})


class Approximate(Prior, gpytorch.models.ApproximateGP):
    def __init__(self):
        posterior = variational.NaturalVariationalDistribution(20)
        super().__init__(variational.VariationalStrategy(self, X, posterior, learn_inducing_locations=False))
        self.kernel = gpytorch.kernels.RBFKernel()
        self.double().initialize(**{"kernel.lengthscale": 0.7})


def test_the_evidence_and_its_gradient():
    model = Exact()
    total = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)(model(X), Y) * 20
    total.backward()
    close(total, evidence(0.7))
    raw = model.kernel.raw_lengthscale
    close(raw.grad / raw.sigmoid(), (evidence(0.7 + 1e-6) - evidence(0.7 - 1e-6)) / 2e-6)


@pytest.mark.parametrize("is_iterative", [False, True])
def test_predictions(is_iterative):
    gain = np.linalg.solve(covariance(POINTS, POINTS) + NOISE * np.eye(20), covariance(POINTS, NEW)).T
    with settings.max_cholesky_size(0) if is_iterative else contextlib.nullcontext(), settings.eval_cg_tolerance(1e-8):
        predicted = Exact().eval()(torch.from_numpy(NEW))
        close(predicted.mean, gain @ TARGETS, 1e-4)
        close(predicted.covariance_matrix, covariance(NEW, NEW) - gain @ covariance(POINTS, NEW), 1e-4)


def test_one_natural_step_makes_the_variational_bound_tight():
    model = Approximate()
    bound = gpytorch.mlls.VariationalELBO(Exact().likelihood, model, 20)
    (-bound(model(X), Y)).backward()
    gpytorch.optim.NGD(model.variational_parameters(), 20, lr=1.0).step()
    close(bound(model(X), Y) * 20, evidence(0.7), 1e-3)


def test_an_operator_takes_over_functions_and_operators():
    dense = np.kron(small := covariance(NEW, NEW), small)
    operator = operators.KroneckerProductLinearOperator(*[operators.to_linear_operator(torch.from_numpy(small))] * 2)
    other = X[:8].view(4, 2)
    close(torch.linalg.solve(operator, other), np.linalg.solve(dense, other))
    close(torch.logdet(operator), np.linalg.slogdet(dense)[1])
    close(other.T @ operator, other.numpy().T @ dense)
    close((torch.eye(4).double() - operator).to_dense(), np.eye(4) - dense)


def test_a_prior_keeps_its_parameters_in_buffers():
    prior = gpytorch.priors.MultivariateNormalPrior(torch.zeros(2), torch.eye(2)).double()
    prior.load_state_dict(prior.state_dict() | {"_unbroadcasted_scale_tril": 2 * torch.eye(2)})
    close(prior.log_prob(Y[:2]), scipy.stats.norm(0, 2).logpdf(TARGETS[:2]).sum())
