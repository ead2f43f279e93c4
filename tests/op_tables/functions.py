"""Cases for scans, scatters, statistics, stacking and special functions."""

from math import inf, nan

from op_table import MASK, TIES, TWO, A, Case, each, named

SINGLE = ("float32", "float64")
ROWS, PLACES = A([2, 0, 2]), A([[0, 2, 1, 0], [1, 2, 0, 0]])
BESSELS = ["bessel_j", "bessel_y", "modified_bessel_i", "modified_bessel_k", "scaled_modified_bessel_k"]
POLYNOMIALS = [f"{shifted}chebyshev_polynomial_{kind}" for kind in "tuvw" for shifted in ("", "shifted_")]
POLYNOMIALS += ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"]


def of(name, call, *shapes, **rest):
    return Case(name, call, [list(shapes or [(3, 4)])], SINGLE, **rest)


def special(name, *arguments, **rest):
    return of(name, lambda T, x: getattr(T.special, name)(*arguments, x), elementwise=True, **rest)


def values_of(name, *after, domain=(0.2, 3), **rest):
    """PyTorch has no gradient for these."""
    return of(name, lambda T, x: getattr(T.special, name)(x.detach(), *after), domain=domain, elementwise=True, **rest)


CASES = [
    *(each(name, named(name), TWO, SINGLE, domain=(0.2, 3)) for name in "fmin float_power rsub".split()),
    each("logaddexp2", named("logaddexp2"), TWO, SINGLE, domain=(0.2, 3), cancels_from=0),
    *(of(name, named(name), elementwise=True) for name in "exp2 rad2deg fix i0".split()),
    *(of(name, named(name)) for name in "flipud fliplr rot90 msort diag diag_embed".split()),
    *(of(name, named(name)) for name in "nansum nanmean median nanmedian trapz var_mean std_mean".split()),
    *(of(name, named(name)) for name in "atleast_3d diagflat argwhere isreal".split()),
    *(of(name, lambda T, x, n=name: getattr(T, n)(x, 1)) for name in "cumprod cummax cummin logcumsumexp".split()),
    *(of(name, lambda T, x, n=name: getattr(T, n)([x, x * 2])) for name in "hstack vstack dstack column_stack".split()),
    *(of(name, lambda T, x, n=name: getattr(T, n)(x, [1, 2])) for name in "tensor_split hsplit vsplit".split()),
    *(
        of(
            f"scatter_reduce {how} {own}",
            lambda T, x, i, y, h=how, o=own: x.scatter_reduce(0, i, y, h, include_self=o),
            (3, 4),
            PLACES,
            (2, 4),
        )
        for how in ("sum", "prod", "mean", "amax", "amin")
        for own in (False, True)
    ),
    of("index_reduce", lambda T, x, i, y: x.index_reduce(0, i, y, "mean"), (3, 4), ROWS, (3, 4)),
    of("index_fill", lambda T, x, i: x.index_fill(1, i, 2.5), (3, 4), ROWS),
    of("masked_scatter", lambda T, x, mask, y: x.masked_scatter(mask, y), (3, 4), MASK, (9,)),
    of("select_scatter", lambda T, x, y: x.select_scatter(y, 1, 2), (3, 4), (3,)),
    of("slice_scatter", lambda T, x, y: x.slice_scatter(y, 1, 1, 4, 2), (3, 4), (3, 2)),
    of("diagonal_scatter", lambda T, x, y: x.diagonal_scatter(y, 1), (3, 4), (3,)),
    of("as_strided", lambda T, x: x.contiguous().clone().as_strided((2, 3), (2, 1), 1)),
    of("take_along_dim", lambda T, x, i: x.take_along_dim(i, 0), (3, 4), PLACES),
    of("repeat_interleave", lambda T, x, i: (x.repeat_interleave(i, 0), T.repeat_interleave(i)), (3, 4), ROWS),
    of("kthvalue", lambda T, x: (x.kthvalue(2), x.median(1), x.detach().aminmax(dim=0))),
    of("nanquantile", lambda T, x: x.nanquantile(0.3, 1)),
    of("renorm", lambda T, x: x.renorm(2, 0, 1.5)),
    of("block_diag", lambda T, x: T.block_diag(x, x[0])),
    of("cartesian_prod", lambda T, x: (T.cartesian_prod(x[0], x[1]), T.combinations(x[2], 3))),
    of("polar", lambda T, x: T.view_as_real(T.polar(x.abs(), x * 3))),
    of("addbmm", lambda T, x, a, b: T.addbmm(x, a, b, beta=2, alpha=3), (3, 4), (2, 3, 5), (2, 5, 4)),
    of("frexp", lambda T, x: (*x.detach().frexp(), x.detach().nextafter(x.detach() * 2))),
    of("bucketize", lambda T, x: T.bucketize(x.detach(), x.new_tensor([-1, 0, 0.5]))),
    of("histc", lambda T, x: (x.detach().histc(5), *x.detach().histogram(4))),
    of("unique_consecutive", lambda T, x: x.detach().unique_consecutive(True, True), TIES),
    of(
        "igamma",
        lambda T, a, x: (T.igamma(a.detach(), x.detach()), T.igammac(a.detach(), x.detach())),
        (3,),
        (3,),
        domain=(0.2, 3),
        elementwise=True,
        undefined_at=(1e-30, 100),  # PyTorch's series lose digits there
    ),
    of("mvlgamma", lambda T, x: x.detach().mvlgamma(3), domain=(1.5, 4)),
    of("xlog1py", lambda T, x, y: T.special.xlog1py(x, y), (3, 4), (4,), domain=(0.2, 3), elementwise=True),
    *(special(name, cancels_from=1) for name in "erfcx i0e i1 i1e".split()),
    special("log_ndtr", undefined_at=(-100, -1e30, -inf)),  # PyTorch's gradient divides two tails that underflow
    special("ndtr", cancels_from=0),
    special("entr", domain=(0.1, 2)),
    special("ndtri", domain=(0.1, 0.9)),
    special("polygamma", 2, domain=(0.5, 3), undefined_at=(inf,)),
    values_of("spherical_bessel_j0"),
    values_of("zeta", 2.0, domain=(1.5, 4)),
    *(values_of(f"{name}{n}") for name in BESSELS for n in (0, 1) if (name, n) != ("bessel_j", 0)),
    values_of("bessel_j0", undefined_at=(-3.5,)),  # PyTorch's is wrong in the tenth digit there
    values_of("airy_ai", undefined_at=(-3.5, -1e30)),  # so is this one, and at -1e30 no digit of the phase is left
    # At NaN, PyTorch returns a variable that it never set, and its recurrences subtract infinities.
    *(values_of(name, 3, undefined_at=(nan, inf, -inf)) for name in POLYNOMIALS),
]
