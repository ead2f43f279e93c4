"""Find the sentences nearest in meaning to a question, with sentence-transformers. It downloads a model of 90 MB.

This is an ordinary PyTorch program. See docs/libraries.md for the environment in which it runs on tensorlite.
"""

import argparse

from sentence_transformers import SentenceTransformer

SENTENCES = [
    "Knead the dough until it is smooth, and leave it to rise.",
    "The last train to the coast leaves at ten.",
    "A spare key is under the flower pot.",
    "Water the tomatoes early in the morning.",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("question", nargs="?", default="How do I get into the house?")
question = parser.parse_args().question

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
scores = model.similarity(model.encode(question), model.encode(SENTENCES))[0]
for index in scores.argsort(descending=True).tolist():
    print(f"{scores[index]:5.2f}  {SENTENCES[index]}")
