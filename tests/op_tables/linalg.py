"""Cases for linear algebra and contractions. Of a factorisation, only what is unique is compared."""

from math import inf, nan

from numpy import array as A
from op_table import FLOATS, INEXACT, NUMBERS, Case, named

EXACT = ("float32", "float64", "complex128")
SQUARE = [[(3, 3)], [(2, 1, 4, 4)], [(1, 1)], [(0, 0)], [(0, 2, 2)]]
ANY = [[(4, 3)], [(2, 2, 4)], [(3, 3)], [(0, 3)], [(3, 0)], [(0, 2, 3)]]
SYSTEMS = [[(3, 3), (3, 2)], [(2, 1, 3, 3), (4, 3, 2)], [(5, 3, 3), (5, 3, 1)], [(0, 0), (0, 2)], [(2, 2), (2, 0)]]
NOT_SQUARE = [[(3,)], [(2, 3)], [A([[1, 0], [0, 1]])]]
MISFITS = [[(3, 3), (2, 2)], [(2, 3), (2, 2)], [(2, 3, 3), (4, 3, 3)]]
SINGULAR = A([[1.0, 2.0, 0.0], [2.0, 4.0, 0.0], [1.0, 0.0, 1.0]])
NOT_FINITE = A([[1.0, 0.0, 0.0], [nan, 1.0, 0.0], [0.0, 0.0, 1.0]])


def adjoint(x):
    return x.mT.conj()


def regular(T, x):
    """A well-conditioned matrix, whose rows still need swapping."""
    return x / 2 + 4 * T.eye(*x.shape[-2:]).roll(1, 0)


def definite(T, x):
    return x @ adjoint(x) / 4 + T.eye(x.shape[-1])


def triangles(T, x):
    return x / 2 + 3 * T.eye(*x.shape[-2:])


def svd_parts(U, S, Vh):
    U, Vh, shapes = U[..., : S.shape[-1]], Vh[..., : S.shape[-1], :], (U.detach() * 0, Vh.detach() * 0)
    return S, U @ Vh, U * U.conj(), Vh * Vh.conj(), shapes


def eig_parts(T, x):
    values, vectors = T.linalg.eig(x)
    weights = vectors * vectors.conj()
    return (values**2).sum(-1), (weights * values.unsqueeze(-2)).sum(-1), (T.linalg.eigvals(x) ** 3).sum(-1)


def eigh_parts(T, x, side):
    values, vectors = T.linalg.eigh(x, side)
    return values, vectors * vectors.conj(), T.linalg.eigvalsh(x, side), T.linalg.eigvalsh(x.detach(), side)


def lu_solutions(T, a, b):
    LU, pivots = T.linalg.lu_factor(regular(T, a))
    solve = T.linalg.lu_solve
    return [
        solve(LU, pivots, b if left else b.mT, left=left, adjoint=h) for left in (True, False) for h in (True, False)
    ]


def ldl_solutions(T, a, b):
    a, b = regular(T, a.detach()), b.detach()
    factors = [(T.linalg.ldl_factor(a + (adjoint(a) if h else a.mT), hermitian=h), h) for h in (False, True)]
    return [T.linalg.ldl_solve(*each, b, hermitian=h) for each, h in factors]


def least_squares(T, a, b):
    fits = [T.linalg.lstsq(regular(T, a), b, driver=driver) for driver in (None, "gels", "gelsd")]
    return [(fit.solution, fit.residuals, fit.rank, fit.singular_values) for fit in fits]


def einsum(equation, *samples, dtypes=EXACT, errors=()):
    return Case(f"einsum {equation}", lambda T, *xs: T.einsum(equation, *xs), list(samples), dtypes, errors=errors)


CASES = [
    Case("inv", lambda T, x: T.linalg.inv(regular(T, x)), SQUARE, EXACT),
    Case("inv errors", lambda T, x: T.linalg.inv(x), [], errors=NOT_SQUARE),
    Case("inv_ex", lambda T, x: T.linalg.inv_ex(x).info, [[SINGULAR], [A([SINGULAR, SINGULAR + 1])], [(2, 2)]], EXACT),
    Case(
        "solve",
        lambda T, a, b: (T.linalg.solve(regular(T, a), b), T.linalg.solve(regular(T, a), b.mT, left=False)),
        SYSTEMS,
        EXACT,
        errors=MISFITS,
    ),
    Case(
        "solve for vectors",
        lambda T, a, b: T.linalg.solve_ex(regular(T, a), b),
        [[(3, 3), (3,)], [(2, 3, 3), (3,)], [(2, 3, 3), (2, 3)], [(3, 3, 3), (3, 3)]],
        EXACT,
    ),
    Case(
        "solve_triangular",
        lambda T, a, b: (
            T.linalg.solve_triangular(triangles(T, a), b, upper=True),
            T.linalg.solve_triangular(a, b, upper=False, unitriangular=True),
            T.linalg.solve_triangular(triangles(T, a), b.mT, upper=False, left=False),
        ),
        SYSTEMS,
        EXACT,
        errors=MISFITS,
    ),
    Case(
        "triangular_solve",
        lambda T, a, b: (T.triangular_solve(b, triangles(T, a)), T.triangular_solve(b, a, False, True, True)),
        SYSTEMS[:2],
        EXACT,
    ),
    Case(
        "tensorsolve",
        lambda T, a, b: (
            T.linalg.tensorsolve(regular(T, a).reshape(2, 3, 3, 2), b),
            T.linalg.tensorsolve(regular(T, a).reshape(6, 2, 3), b, dims=(0,)),
            T.linalg.tensorinv(regular(T, a).reshape(6, 3, 2), 1),
        ),
        [[(6, 6), (2, 3)]],
        EXACT,
    ),
    Case("cholesky", lambda T, x: [T.linalg.cholesky(definite(T, x), upper=u) for u in (False, True)], SQUARE, EXACT),
    Case("cholesky of one triangle", lambda T, x: T.linalg.cholesky(definite(T, x.detach()).tril()), SQUARE[:1], EXACT),
    Case("cholesky_ex", lambda T, x: T.linalg.cholesky_ex(x).info, [[SINGULAR], [A([-SINGULAR, NOT_FINITE])]], EXACT),
    Case(
        "cholesky_solve",
        lambda T, a, b: (b.cholesky_solve(triangles(T, a).tril()), b.cholesky_solve(triangles(T, a).triu(), True)),
        SYSTEMS,
        EXACT,
    ),
    Case("cholesky_inverse", lambda T, x: T.linalg.cholesky(definite(T, x)).cholesky_inverse(), SQUARE, EXACT),
    Case("lu", lambda T, x: (T.linalg.lu(regular(T, x)), T.linalg.lu_factor_ex(regular(T, x))), ANY, EXACT),
    Case("lu_solve", lu_solutions, SYSTEMS[:3], EXACT),
    Case("lu_unpack", lambda T, x: T.lu_unpack(*T.lu(regular(T, x))), ANY[:2], EXACT),
    Case("ldl_solve", ldl_solutions, SYSTEMS[:3:2], EXACT),
    Case("det", lambda T, x: T.linalg.det(regular(T, x)), SQUARE, EXACT),
    Case("det when singular", lambda T, x: x.det(), [[SINGULAR]], EXACT[:1], errors=NOT_SQUARE),
    Case("slogdet", lambda T, x: (T.linalg.slogdet(regular(T, x)), definite(T, x).logdet()), SQUARE, EXACT),
    Case("logdet", lambda T, x: (x.logdet(), x.slogdet()), [[(1, 1)]], EXACT[:1], edges=[[SINGULAR], [A([[-1.0]])]]),
    Case("qr", lambda T, x: T.linalg.qr(regular(T, x)), ANY, EXACT),
    Case("qr modes", lambda T, x: [T.linalg.qr(x.detach(), mode) for mode in ("complete", "r")], ANY, EXACT),
    Case("geqrf", lambda T, x: T.geqrf(x.detach()), ANY, EXACT),
    Case(
        "householder_product",
        lambda T, x, tau: T.linalg.householder_product(x / 2, tau / 8),
        [[(4, 3), (3,)], [(2, 3, 3), (2, 2)], [(3, 2), (0,)]],
        EXACT,
        errors=[[(2, 3), (2,)], [(3, 2), (3,)]],
    ),
    Case(
        "ormqr",
        lambda T, *xs: [T.ormqr(*(x.detach() for x in xs), left, h) for left in (True, False) for h in (True, False)],
        [[(2, 3, 2), (2, 2), (2, 3, 3)]],
        EXACT,
    ),
    Case(
        "svd", lambda T, x: [svd_parts(*T.linalg.svd(x, full)) for full in (True, False)], ANY, EXACT, errors=[[(3,)]]
    ),
    Case("svdvals", lambda T, x: (T.linalg.svdvals(x), x.detach().svd(compute_uv=False)), ANY, EXACT),
    Case("svd method", lambda T, x: svd_parts(*(old := x.svd())[:2], adjoint(old.V)), ANY[:2], EXACT),
    Case("eigh", lambda T, x: [eigh_parts(T, x, side) for side in "LU"], SQUARE, EXACT, errors=NOT_SQUARE),
    Case("eig", eig_parts, SQUARE, EXACT, errors=[*NOT_SQUARE, [NOT_FINITE]]),
    Case("pinv", lambda T, x: (T.linalg.pinv(regular(T, x)), regular(T, x).pinverse()), ANY, EXACT),
    Case(
        "pinv with tolerances",
        lambda T, x: (
            T.linalg.pinv(x),
            T.linalg.pinv(x, rtol=0.5),
            T.linalg.pinv(x, atol=T.tensor(2.0)),
            T.linalg.pinv(x.detach(), hermitian=True),
        ),
        [[SINGULAR]],
        EXACT,
    ),
    Case(
        "matrix_rank",
        lambda T, x: [
            T.linalg.matrix_rank(x, **each) for each in ({}, {"rtol": 0.5}, {"atol": 1}, {"hermitian": True})
        ],
        [[SINGULAR], *SQUARE],
        EXACT,
    ),
    Case(
        "lstsq",
        least_squares,
        [[(5, 3), (5, 2)], [(2, 2, 4), (2, 2, 1)], [(2, 4, 3), (2, 4)], [(1, 4, 2), (3, 4, 2)]],
        EXACT,
        errors=[[(3, 2), (2, 2)]],
    ),
    Case("lstsq of low rank", lambda T, a, b: T.linalg.lstsq(a, b, driver="gelsd"), [[SINGULAR, (3, 2)]], EXACT[:1]),
    Case("matrix_power", lambda T, x: [(regular(T, x) / 4).matrix_power(n) for n in (0, 1, 6, -3)], SQUARE, EXACT),
    Case("matrix_power of integers", lambda T, x: T.linalg.matrix_power(x, 5), [[(3, 3)]], ("int64",)),
    Case("matrix_exp", lambda T, x: T.linalg.matrix_exp(x), SQUARE, EXACT, (-1, 1), errors=NOT_SQUARE),
    Case(
        "vector_norm",
        lambda T, x: [T.linalg.vector_norm(x, p, -1, p > 1) for p in (2, 1, 3.5, 0.5, -1, inf, -inf)],
        [[(3, 4)], [()], [(0, 2)]],
        INEXACT,
        edges=[[A([[0.0, 0.0], [nan, 1.0], [inf, 1.0]])]],
        errors=[[A([1, 2])], [(2, 0)]],
    ),
    Case(
        "matrix_norm",
        lambda T, x: [T.linalg.matrix_norm(x, p, (-1, 0), p == 1) for p in ("fro", "nuc", 1, -1, 2, -2, inf, -inf)],
        [[(3, 4)], [(3, 2, 2)]],
        EXACT,
        errors=[[(3,)]],
    ),
    Case(
        "norm",
        lambda T, x: (T.linalg.norm(x), T.linalg.norm(x, 1), T.linalg.norm(x, dim=0), T.linalg.norm(x, inf, -1, True)),
        [[(3, 4)], [(3,)]],
        EXACT,
        errors=[[(2, 2, 2)]],
    ),
    Case("norm nuclear", lambda T, x: (x[0].norm("nuc"), T.norm(x, "nuc", (2, 0), True)), [[(2, 3, 4)]], EXACT),
    Case("cond", lambda T, x: [T.linalg.cond(regular(T, x), p) for p in (None, -2)], ANY[:3], EXACT),
    Case("cond in norms", lambda T, x: [T.linalg.cond(regular(T, x.detach()), p) for p in ("fro", 1)], SQUARE, EXACT),
    Case("cond when singular", lambda T, x: T.linalg.cond(x, 1), [[SINGULAR]], EXACT[:1]),
    Case(
        "cdist",
        lambda T, a, b: [T.cdist(a.detach(), b.detach(), p) for p in (2, 1, 0, 0.5, 3, inf)],
        [[(3, 4), (2, 4)], [(2, 1, 3, 2), (3, 2, 2)], [(0, 2), (3, 2)], [(2, 0), (3, 0)]],
        FLOATS[:2],
        errors=[[(3,), (3, 3)], [(3, 2), (3, 3)]],
    ),
    Case("cdist by a product", named("cdist"), [[(2, 26, 6), (3, 6)]], FLOATS[:2]),
    Case(
        "multi_dot",
        lambda T, *xs: T.linalg.multi_dot(xs),
        [[(2, 3), (3, 4)], [(3,), (3, 1), (1, 5), (5,)], [(4, 2), (2, 0), (0, 3)], [(2, 5), (5, 3), (3, 4), (4,)]],
        (*EXACT, "int64"),
        errors=[[(2, 2)], [(2, 3), (2, 3)], [(2, 2), (2,), (2, 2)]],
    ),
    Case(
        "cross",
        lambda T, a, b: (T.linalg.cross(a, b), a.cross(b, 0)),
        [[(3,), (3,)], [(3, 1, 3), (3, 2, 3)]],
        NUMBERS,
        errors=[[(2,), (2,)], [(3,), (3, 3)]],
    ),
    Case("vecdot", lambda T, a, b: T.linalg.vecdot(a, b), [[(2, 1, 3), (4, 3)], [(0,), (0,)]], INEXACT),
    Case("diagonal", lambda T, x: T.linalg.diagonal(x, offset=1), [[(2, 3, 4)]]),
    Case("vander", lambda T, x: (T.linalg.vander(x), T.linalg.vander(x, N=2)), [[(4,)], [(2, 3)]], (*EXACT, "int32")),
    einsum("ij,jk", [(2, 3), (3, 4)], [(2, 1), (3, 4)], [(2, 0), (0, 3)], dtypes=NUMBERS, errors=[[(2, 3), (2, 3)]]),
    einsum("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 2, 5)], [(1, 3, 4, 5), (2, 1, 1, 5)], errors=[[(2, 2), (2, 2)]]),
    einsum("bixy,ioxy->boxy", [(2, 3, 2, 4), (3, 5, 2, 4)]),
    einsum("...ij, ...j -> i...", [(2, 1, 3, 4), (5, 4)], [(3, 4), (4,)]),
    einsum("i...,i...->", [(2, 3), (2, 4, 1)]),
    einsum("i,j->ji", [(2,), (3,)], [(0,), (1,)], dtypes=(*EXACT, "bool"), errors=[[(2,)]]),
    einsum("iji->j", [(3, 2, 3)], dtypes=(*EXACT, "int32"), errors=[[(3, 2, 1)]]),
    einsum("ii->i", [(3, 3)], [(1, 1)]),
    einsum("bA", [(2, 3)]),
    einsum(",->", [(), ()]),
    einsum("ab,bc,cd,ca,e->db", [(2, 3), (3, 4), (4, 5), (4, 2), (3,)], [(1, 3), (3, 1), (4, 1), (4, 1), (1,)]),
    einsum("ij->ik", errors=[[(2, 2)]]),
    einsum("ij->ii", errors=[[(2, 2)]]),
    einsum("i1", errors=[[(2, 2)]]),
    Case(
        "einsum with lists",
        lambda T, a, b: (T.einsum(a, [..., 0], b, [0, 27], [27, ...]), T.einsum("ij,jk->k", [a, b])),
        [[(2, 3), (3, 4)]],
        EXACT,
    ),
    Case(
        "tensordot",
        lambda T, a, b: [T.tensordot(a, b, dims) for dims in (2, 0, ([2, 1], [1, 0]), ([-1], [1]))],
        [[(2, 3, 4), (3, 4, 2)], [(2, 1, 0), (3, 0, 2)]],
        (*EXACT, "int64"),
        errors=[[(2, 3, 4), (4, 3, 2)], [(2,), (2,)]],
    ),
]
