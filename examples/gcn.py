"""Train the two-layer graph convolutional network of Kipf and Welling (ICLR 2017) on a citation graph.

The file is an .npz with two CSR matrices, as features_{indptr,indices,data,shape} and adjacency_{...}, each node's
class as labels, and the nodes to use as train, val and test.
"""

import argparse
import statistics
from collections.abc import Mapping

import numpy as np

import tensorlite as torch
from tensorlite import Tensor, nn
from tensorlite.nn import functional as F


class GCN(nn.Module):
    def __init__(self, words: int, classes: int, hidden: int = 16) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(words, hidden, bias=False), nn.Linear(hidden, classes, bias=False)
        for weight in self.parameters():
            nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, graph: Tensor) -> Tensor:
        x = F.relu(graph @ self.first(F.dropout(x, 0.5, self.training)))  # the input stays sparse
        return graph @ self.second(F.dropout(x, 0.5, self.training))


def matrix(data: Mapping[str, np.ndarray], name: str) -> Tensor:
    parts = (data[f"{name}_{part}"] for part in ("indptr", "indices", "data"))
    return torch.sparse_csr_tensor(*parts, data[f"{name}_shape"].tolist(), dtype=torch.float32)


def accuracy(data: Mapping[str, np.ndarray], seed: int, epochs: int) -> float:
    torch.manual_seed(seed)
    features, graph = matrix(data, "features"), matrix(data, "adjacency")
    labels, train, val, test = (torch.as_tensor(data[name]).long() for name in ("labels", "train", "val", "test"))
    features = features / features.sum(1).clamp(min=1)[:, None]
    nodes = torch.arange(len(graph))
    graph = graph + torch.sparse_coo_tensor(nodes.expand(2, -1), torch.ones(len(graph)))
    scale = graph.sum(1).rsqrt()
    graph = graph * scale * scale[:, None]

    model = GCN(features.shape[1], int(labels.max()) + 1)
    groups = [{"params": model.first.parameters(), "weight_decay": 5e-4}, {"params": model.second.parameters()}]
    optimizer = torch.optim.Adam(groups, lr=0.01)
    scores = []
    for _ in range(epochs):
        optimizer.zero_grad()
        F.cross_entropy(model.train()(features, graph)[train], labels[train]).backward()
        optimizer.step()
        with torch.no_grad():
            logits = model.eval()(features, graph)
        scores.append((F.cross_entropy(logits[val], labels[val]).item(), F.topk_accuracy(logits[test], labels[test])))
    return 100 * float(min(scores, key=lambda score: score[0])[1])  # at the epoch of the lowest validation loss


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=200)
    args = parser.parse_args()
    results = [accuracy(np.load(args.file), seed, args.epochs) for seed in range(args.seeds)]
    print("by seed:", ", ".join(f"{each:.1f}%" for each in results))
    print(f"test accuracy {statistics.mean(results):.1f}%")
