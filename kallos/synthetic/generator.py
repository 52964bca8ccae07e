"""A text-to-image pipeline with tiny, random weights. It paints noise, through the real code."""

import string
from typing import Any

import torch


def random_pipeline() -> Any:
    from diffusers import (
        AutoencoderKL,
        DDIMScheduler,
        StableDiffusionPipeline,
        UNet2DConditionModel,
    )
    from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    pieces = ["<|startoftext|>", "<|endoftext|>", *letters]
    width, length = 16, 160
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        text = CLIPTextConfig(
            vocab_size=len(pieces),
            hidden_size=width,
            intermediate_size=width,
            num_hidden_layers=1,
            num_attention_heads=2,
            max_position_embeddings=length,
            bos_token_id=0,
            eos_token_id=1,
        )
        return StableDiffusionPipeline(
            vae=AutoencoderKL(
                down_block_types=["DownEncoderBlock2D"] * 3,
                up_block_types=["UpDecoderBlock2D"] * 3,
                block_out_channels=[8] * 3,
                norm_num_groups=4,
            ),
            text_encoder=CLIPTextModel(text).eval(),
            tokenizer=CLIPTokenizer(
                vocab={piece: number for number, piece in enumerate(pieces)},
                merges=[],
                model_max_length=length,
            ),
            unet=UNet2DConditionModel(
                sample_size=16,
                down_block_types=["DownBlock2D", "CrossAttnDownBlock2D"],
                up_block_types=["CrossAttnUpBlock2D", "UpBlock2D"],
                block_out_channels=[8, 16],
                layers_per_block=1,
                norm_num_groups=4,
                cross_attention_dim=width,
                attention_head_dim=2,
            ),
            scheduler=DDIMScheduler(steps_offset=1, clip_sample=False),
            safety_checker=None,
            feature_extractor=None,
            requires_safety_checker=False,
        )
