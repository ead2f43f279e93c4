"""Time sparse ops beside scipy.sparse, on a 100,000-square CSR matrix with a million entries."""

import timeit

import numpy as np

import tensorlite as tl

OPS = [
    "x * 2.5",
    "x / 3",
    "x > 0.5",
    "abs(x)",
    "x @ vector",
    "x @ dense",
    "x.T @ dense",
    "dense.T @ x",
    "x + y",
    "x @ y",
]


def main() -> None:
    tl.manual_seed(0)
    ours = {name: tl.sparse.rand((100_000, 100_000), 1e-4) for name in "xy"}
    ours |= {"vector": tl.rand(100_000), "dense": tl.rand(100_000, 64)}
    theirs = {name: x.to_scipy() if x.is_sparse_csr else x.numpy() for name, x in ours.items()}
    print("| Op | ms | SciPy, ms | Ratio |\n|---|---|---|---|")
    for op in OPS:
        got, wanted = (eval(op, dict(names)) for names in (ours, theirs))
        np.testing.assert_allclose(got.double().sum().item(), wanted.astype(np.float64).sum(), 1e-5)
        # Our results always have sorted columns, which SciPy's product leaves to the caller.
        statements = op, f"({op}).sort_indices()" if op == "x @ y" else op
        timers = (timeit.Timer(statement, globals=names) for statement, names in zip(statements, (ours, theirs)))
        a, b = (1e3 * min(timer.repeat(9, 1)) for timer in timers)
        print(f"| `{op}` | {a:.3g} | {b:.3g} | {b / a:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
