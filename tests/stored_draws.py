"""The draws that ``data/generator_v*.pt`` hold beside their states.

Version 1 is what ``bc06ee9`` drew, and version 2 what PyTorch 2.13 did. Changing this list needs new files from them.
"""


class Noisy:
    def __init__(self, T):
        self.T = T

    def __len__(self):
        return 6

    def __getitem__(self, index):
        return index + self.T.rand(())


def stored_draws(T):
    F, init, D, weights = T.nn.functional, T.nn.init, T.distributions, T.arange(1.0, 9.0)
    heads = T.arange(24.0).view(1, 2, 3, 4) / 20
    draws = {
        "rand": lambda: T.rand(5),
        "rand in half precision": lambda: T.rand(5, dtype=T.bfloat16),
        "randn": lambda: T.randn(20),
        "complex": lambda: T.randn(3, dtype=T.complex64),
        "transposed": lambda: T.empty(2, 3).T.uniform_(-1, 2),
        "like": lambda: T.randn_like(T.empty(2, 3).T),
        "normal": lambda: T.normal(weights, 2.0),
        "randint": lambda: T.randint(-3, 90, (5,)),
        "random_": lambda: T.empty(3, dtype=T.int32).random_(),
        "randperm": lambda: T.randperm(9),
        "bernoulli": lambda: T.empty(4, 2).T.bernoulli_(weights[:4] / 5),
        "exponential": lambda: T.empty(3).exponential_(2),
        "cauchy": lambda: T.empty(3).cauchy_(1, 2),
        "log normal": lambda: T.empty(3).log_normal_(),
        "geometric": lambda: T.empty(3).geometric_(0.2),
        "poisson": lambda: T.poisson(weights * 3),
        "binomial": lambda: T.binomial(weights * 9, weights / 9),
        "multinomial": lambda: T.cat([T.multinomial(weights, 4), T.multinomial(weights, 4, True)]),
        "dropout": lambda: F.dropout(T.ones(4, 5).T),
        "channel dropout": lambda: F.dropout2d(T.ones(2, 4, 1, 2)),
        "alpha dropout": lambda: F.alpha_dropout(T.ones(4, 5).T, 0.5, True),
        "attention": lambda: F.scaled_dot_product_attention(heads, heads, heads, dropout_p=0.5),
        "transformer": lambda: T.nn.TransformerEncoderLayer(4, 2, 8, 0.3, batch_first=True)(heads[0]).detach(),
        "rrelu": lambda: F.rrelu(weights - 4, training=True),
        "gumbel": lambda: F.gumbel_softmax(weights),
        "trunc_normal_": lambda: init.trunc_normal_(T.empty(6), 0, 1, -1, 1),
        "orthogonal_": lambda: init.orthogonal_(T.empty(2, 3)),
        "sparse_": lambda: init.sparse_(T.empty(4, 2), 0.5),
        "Dirichlet": lambda: D.Dirichlet(weights / 4).sample(),
        "Geometric": lambda: D.Geometric(weights / 20).sample(),
        "Laplace": lambda: D.Laplace(weights, 1).sample(),
        "VonMises": lambda: D.VonMises(0, weights).sample(),
        "loader": lambda: T.cat(list(T.utils.data.DataLoader(Noisy(T), 2, True))),
        "workers": lambda: T.cat(list(T.utils.data.DataLoader(Noisy(T), 2, True, num_workers=2))),
        "last": lambda: T.rand(2),
    }
    return {name: draw() for name, draw in draws.items()}
