"""sentence-transformers, with a published model."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from sentence_transformers import SentenceTransformer, util
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

SENTENCES = ["A cat sleeps on the sofa.", "The kitten is napping.", "Interest rates rose again.", "Loans cost more."]


@pytest.fixture
def model():
    return SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")


def test_embeddings_and_search_survive_saving(like_pytorch, model, tmp_path):
    vectors = model.encode(SENTENCES, convert_to_tensor=True)
    model.save(str(tmp_path))
    again = SentenceTransformer(str(tmp_path)).encode(SENTENCES)
    like_pytorch([vectors, again, model.similarity(vectors, vectors), util.semantic_search(vectors[:1], vectors)])


def test_the_gradient_of_a_ranking_loss(like_pytorch, model):
    features = [model.preprocess(SENTENCES[start::2]) for start in range(2)]
    loss = MultipleNegativesRankingLoss(model.eval(), scale=2.0)(features, None)
    loss.backward()
    like_pytorch([loss, torch.stack([param.grad.norm() for param in model.parameters() if param.grad is not None])])


def test_the_example(like_pytorch):
    example = Path(__file__).parents[2] / "examples" / "sentence_search.py"
    lines = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout.splitlines()
    like_pytorch(lines)
