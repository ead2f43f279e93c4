"""transformers. These tests pass on its version 4.57 too."""

import numpy as np
import pytest
import torch
import transformers as hf
from tiny_models import LAYERS, classifier, gradients, labelled_rows, language_model, tokens

MAJOR = f"version {hf.__version__.partition('.')[0]}"  # the two draw their initial weights differently
pytestmark = pytest.mark.parametrize("version", [MAJOR])


@pytest.fixture(autouse=True)
def _for_each_version(version):
    pass


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {}),
        ("gpt2", {}),
        ("gemma3_text", {"head_dim": 8, "sliding_window": 4}),
        ("mixtral", {"num_local_experts": 4}),
        ("qwen3_moe", {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_loss_gradients_and_greedy_text(like_pytorch, kind, settings):
    model = language_model(kind, **settings)
    loss = model(tokens(), labels=tokens()).loss
    loss.backward()
    like_pytorch([loss, gradients(model), model.generate(tokens(), max_new_tokens=4, do_sample=False).tolist()])


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "top_k": 20, "top_p": 0.9, "temperature": 0.8, "repetition_penalty": 1.2},
        {"num_beams": 3, "no_repeat_ngram_size": 2, "num_return_sequences": 2},
        {"cache_implementation": "static"},
        {"prompt_lookup_num_tokens": 2},
    ],
    ids=lambda options: next(iter(options)),
)
def test_ways_to_generate(like_pytorch, options):
    like_pytorch(language_model().generate(tokens(1), max_new_tokens=8, **options).tolist())


@pytest.mark.parametrize("where", ["auto", "disk", "shards in bfloat16"])
def test_a_saved_model_loads_onto_a_device_map(tmp_path, where):
    model = language_model(tie_word_embeddings=True)
    dtype = torch.bfloat16 if "bfloat16" in where else torch.float32
    model.save_pretrained(tmp_path / "model", max_shard_size="20KB" if "shards" in where else "1GB")
    places = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "model.layers.0", "lm_head"], "cpu")
    loaded = hf.AutoModelForCausalLM.from_pretrained(
        tmp_path / "model",
        device_map="auto" if where == "auto" else places | {"model.layers.1": "disk"},
        offload_folder=tmp_path / "offload",
        dtype=dtype,
    )
    assert loaded.model.layers[1].mlp.up_proj.weight.is_meta == (where != "auto")
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight and loaded.dtype is dtype
    expected = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "model", dtype=dtype)
    assert torch.equal(expected.lm_head.weight, model.lm_head.weight.to(dtype))
    with torch.no_grad():
        torch.testing.assert_close(loaded(tokens()).logits, expected(tokens()).logits)
    assert f'"dtype": "{str(dtype).removeprefix("torch.")}"' in loaded.config.to_json_string()


FRUGAL = {"gradient_checkpointing": True, "optim": "adafactor", "dataloader_num_workers": 1}


@pytest.mark.parametrize("options", [{}, FRUGAL], ids=["plain", "checkpointed"])
def test_trainer_shuffles_drops_out_and_resumes(like_pytorch, tmp_path, options):
    def train(checkpoint):
        arguments = hf.TrainingArguments(
            tmp_path, max_steps=6, per_device_train_batch_size=4, learning_rate=1e-3, logging_steps=1, save_steps=3,
            report_to="none", disable_tqdm=True, use_cpu=True, **options,
        )  # fmt: skip
        trainer = hf.Trainer(classifier(), arguments, train_dataset=labelled_rows(), eval_dataset=labelled_rows(6))
        trainer.train(checkpoint)
        losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        return losses, trainer.predict(labelled_rows(6)).predictions

    like_pytorch([train(None), train(str(tmp_path / "checkpoint-3"))], atol=2e-4)  # version 4 rounds its logs


def test_an_image_pipeline(like_pytorch):
    from PIL import Image

    model = hf.ViTForImageClassification(hf.ViTConfig(**LAYERS, image_size=16, patch_size=8, num_labels=3))
    processor = hf.ViTImageProcessor(do_resize=False)
    image = Image.fromarray(np.random.randint(0, 256, (16, 16, 3), np.uint8))
    like_pytorch(hf.pipeline("image-classification", model=model, image_processor=processor)([image, image]))
