"""Published models from the Hugging Face Hub, run through transformers. The first run downloads about 1.5 GB."""

from typing import Any

import torch
from harness import Step, compiled, floats, integers, workload
from torch import Tensor

ENCODER, WRITER = "sentence-transformers/all-MiniLM-L12-v2", "openai-community/gpt2"


def _loaded(kind: str, name: str, **options: Any) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, kind).from_pretrained(name, **options)


def _words(*shape: int) -> Tensor:
    return 2000 + integers(20_000, *shape)


def _features(name: str, x: Tensor) -> Step:
    model = compiled(_loaded("AutoModel", name, add_pooling_layer=False))
    return torch.no_grad()(lambda: model(x).last_hidden_state.norm().item())


def _writing(dtype: torch.dtype) -> Step:
    model, prompt = compiled(_loaded("AutoModelForCausalLM", WRITER, dtype=dtype)), _words(1, 12)

    def step() -> float:
        options = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
        written = model.generate(prompt, min_new_tokens=12, max_new_tokens=12, **options)
        # Rounding may change the later words, and in half precision it moves the first scores by a percent.
        return written.logits[0].norm().log().item()

    return step


@workload
def embed_sentences() -> Step:
    return _features(ENCODER, _words(24, 40))


@workload
def embed_a_query() -> Step:
    return _features(ENCODER, _words(1, 12))


@workload
def image_features() -> Step:
    return _features("google/vit-base-patch16-224", floats(1, 3, 224, 224))


@workload
def generate_text() -> Step:
    return _writing(torch.float32)


@workload
def generate_text_bfloat16() -> Step:
    return _writing(torch.bfloat16)


@workload
def fine_tune() -> Step:
    model = compiled(_loaded("AutoModelForMaskedLM", "distilbert/distilbert-base-uncased"))
    optimizer, words = torch.optim.AdamW(model.parameters(), 1e-6), _words(6, 40)

    def step() -> float:
        loss = model(words, labels=words).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step
