"""Small random transformers models. A seed gives the same weights on PyTorch and on tensorlite."""

import torch
import transformers as hf

LAYERS = {
    "vocab_size": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "hidden_size": 32,
    "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48, "max_position_embeddings": 64,
    "initializer_range": 0.2,
}  # fmt: skip


def language_model(kind="llama", **settings):
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(kind, **LAYERS | {"num_key_value_heads": 2} | settings)
    return hf.AutoModelForCausalLM.from_config(config).eval()


def classifier():
    torch.manual_seed(0)
    return hf.BertForSequenceClassification(hf.BertConfig(**LAYERS))


def tokens(rows=2, length=8):
    return torch.randint(3, 64, (rows, length), generator=torch.Generator().manual_seed(1))


def labelled_rows(count=16):
    return [{"input_ids": row, "labels": row.sum() % 2} for row in tokens(count)]


def gradients(model):
    return torch.cat([param.grad.flatten() for param in model.parameters() if param.grad is not None])


def weights(model):
    return torch.cat([param.detach().flatten() for param in model.parameters()])
