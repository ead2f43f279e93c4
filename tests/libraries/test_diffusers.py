"""diffusers."""

import diffusers
import pytest
import torch
import transformers as hf
from tiny_models import LAYERS, gradients, tokens

SIZES = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}


@pytest.mark.parametrize(
    "scheduler",
    ["DDPMScheduler", "EulerAncestralDiscreteScheduler", "DPMSolverMultistepScheduler", "UniPCMultistepScheduler"],
)
def test_a_saved_text_to_image_pipeline(like_pytorch, tmp_path, scheduler):
    unet = diffusers.UNet2DConditionModel(
        8, down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"), up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=32, attention_head_dim=2, **SIZES,
    )  # fmt: skip
    vae = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2, up_block_types=["UpDecoderBlock2D"] * 2, **SIZES
    )
    text = hf.CLIPTextModel(hf.CLIPTextConfig(**LAYERS))
    absent = {"tokenizer": None, "safety_checker": None, "feature_extractor": None, "requires_safety_checker": False}
    steps = getattr(diffusers, scheduler)(steps_offset=1)
    diffusers.StableDiffusionPipeline(vae, text, unet=unet, scheduler=steps, **absent).save_pretrained(tmp_path)
    pipeline = diffusers.StableDiffusionPipeline.from_pretrained(tmp_path, **absent)
    wanted, unwanted = pipeline.text_encoder(tokens()).last_hidden_state.split(1)
    images = pipeline(
        prompt_embeds=wanted, negative_prompt_embeds=unwanted, num_inference_steps=3, output_type="np",
        generator=torch.Generator().manual_seed(3),
    ).images  # fmt: skip
    like_pytorch(images, atol=2e-4)


def test_a_training_step_of_a_denoiser(like_pytorch):
    model = diffusers.UNet2DModel(
        8, down_block_types=("DownBlock2D", "AttnDownBlock2D"), up_block_types=("AttnUpBlock2D", "UpBlock2D"), **SIZES
    )
    model.enable_gradient_checkpointing()
    images, noise, times = torch.rand(2, 3, 8, 8), torch.randn(2, 3, 8, 8), torch.tensor([10, 700])
    noisy = diffusers.DDPMScheduler().add_noise(images, noise, times)
    (loss := torch.nn.functional.mse_loss(model(noisy, times).sample, noise)).backward()
    like_pytorch([loss, gradients(model)])


def test_a_diffusion_transformer(like_pytorch):
    model = diffusers.FluxTransformer2DModel(
        in_channels=4, num_layers=1, num_single_layers=1, attention_head_dim=16, num_attention_heads=2,
        joint_attention_dim=8, pooled_projection_dim=8, axes_dims_rope=(4, 4, 8),
    )  # fmt: skip
    inputs = torch.randn(1, 6, 4), torch.randn(1, 5, 8), torch.randn(1, 8), torch.tensor([0.5])
    like_pytorch(model(*inputs, img_ids=torch.rand(6, 3), txt_ids=torch.zeros(5, 3)).sample)
