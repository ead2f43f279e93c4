"""PyTorch Geometric, against dense NumPy formulas."""

import numpy as np
import pytest
import torch
from torch_geometric import EdgeIndex, nn, utils
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import DataLoader

RNG = np.random.default_rng(0)
FEATURES = RNG.standard_normal((9, 4)).astype(np.float32)
LINKS = (RNG.random((9, 9)) < 0.4) & ~np.eye(9, dtype=bool)  # from the row's node to the column's
X, EDGES = torch.from_numpy(FEATURES), torch.from_numpy(np.stack(LINKS.nonzero()))


def close(tensor, wanted):
    np.testing.assert_allclose(tensor.detach().numpy(), wanted, rtol=1e-4, atol=1e-5)


def weights(layer):
    return layer.weight.detach().numpy().T


@pytest.mark.parametrize("form", [None, utils.to_torch_coo_tensor, utils.to_torch_csr_tensor])
def test_graph_convolution_and_its_gradient(form):
    conv, links = nn.GCNConv(4, 3, bias=False), LINKS.T + np.eye(9)
    scale = links.sum(1) ** -0.5
    mixed = scale[:, None] * links * scale @ FEATURES
    result = conv(X, EDGES if form is None else form(EDGES.flip(0), size=9))
    result.sum().backward()
    close(result, mixed @ weights(conv.lin))
    close(conv.lin.weight.grad, np.tile(mixed.sum(0), (3, 1)))


def test_graph_attention():
    conv = nn.GATConv(4, 3, bias=False)
    hidden = FEATURES @ weights(conv.lin)
    source, target = (hidden @ each.detach().numpy().ravel() for each in (conv.att_src, conv.att_dst))
    scores = target[:, None] + source
    shares = np.exp(np.maximum(scores, 0.2 * scores)) * (LINKS.T + np.eye(9))
    close(conv(X, EDGES), shares / shares.sum(1, keepdims=True) @ hidden)


def test_a_csc_matrix_goes_to_edges_and_into_products():
    matrix = utils.to_torch_csc_tensor(EDGES, size=9)
    assert utils.to_edge_index(matrix)[0].tolist() == np.stack(LINKS.T.nonzero())[::-1].tolist()
    close(utils.spmm(matrix, X), LINKS @ FEATURES)


@pytest.mark.parametrize("how", ["sum", "mean", "max", "min"])
def test_segments(how):
    wanted = [getattr(np, how)(FEATURES[:4], 0), np.zeros(4), getattr(np, how)(FEATURES[4:], 0)]
    close(utils.segment(X, torch.tensor([0, 4, 4, 9]), how), wanted)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_loader_joins_graphs(workers):
    (batch,) = DataLoader([Data(x=X * k, edge_index=EDGES) for k in (1, 2)], batch_size=2, num_workers=workers)
    assert batch.edge_index.tolist() == np.concatenate([EDGES, EDGES + 9], 1).tolist()
    close(nn.global_add_pool(batch.x, batch.batch), [FEATURES.sum(0), 2 * FEATURES.sum(0)])


class Lazy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.GraphConv((-1, -1), 3, bias=False)

    def forward(self, x, edge_index):
        return torch.relu(self.conv(x, edge_index))


def test_a_model_is_traced_into_one_for_several_kinds_of_node():
    shop = HeteroData()
    shop["user"].x, shop["item"].x = X, X[:, :2]
    shop["user", "buys", "item"].edge_index = shop["item", "suits", "user"].edge_index = EDGES
    model = nn.to_hetero(Lazy(), shop.metadata())
    result, conv = model(shop.x_dict, shop.edge_index_dict), model.conv["user__buys__item"]
    wanted = LINKS.T @ FEATURES @ weights(conv.lin_rel) + FEATURES[:, :2] @ weights(conv.lin_root)
    close(result["item"], np.maximum(wanted, 0))


def test_an_edge_index_says_that_it_needs_torch_dispatch():
    with pytest.raises(NotImplementedError, match="EdgeIndex computes in __torch_dispatch__"):
        nn.GCNConv(4, 3)(X, EdgeIndex(EDGES))
