"""peft."""

import peft
import pytest
import torch
from tiny_models import language_model, tokens

PROJECTIONS = ["q_proj", "v_proj"]
ADAPTERS = {
    "lora": lambda: peft.LoraConfig(r=4, target_modules=PROJECTIONS, lora_dropout=0.1, task_type="CAUSAL_LM"),
    "dora": lambda: peft.LoraConfig(r=4, target_modules=PROJECTIONS, use_dora=True, task_type="CAUSAL_LM"),
    "ia3": lambda: peft.IA3Config(target_modules=["k_proj", "down_proj"], feedforward_modules=["down_proj"]),
    "lokr": lambda: peft.LoKrConfig(r=4, target_modules=PROJECTIONS),
    "oft": lambda: peft.OFTConfig(oft_block_size=8, target_modules=PROJECTIONS),
    "prefix": lambda: peft.PrefixTuningConfig(num_virtual_tokens=3, task_type="CAUSAL_LM"),
}


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_trains_saves_and_merges(like_pytorch, tmp_path, name):
    model = peft.get_peft_model(language_model(), ADAPTERS[name]()).train()
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05), []
    for _ in range(3):
        optimizer.zero_grad()
        (loss := model(input_ids=tokens(), labels=tokens()).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    model.save_pretrained(tmp_path)
    loaded = peft.PeftModel.from_pretrained(language_model(), tmp_path)
    loaded = loaded if name == "prefix" else loaded.merge_and_unload()
    with torch.no_grad():
        like_pytorch([losses, model.eval()(input_ids=tokens()).logits, loaded(input_ids=tokens()).logits])
