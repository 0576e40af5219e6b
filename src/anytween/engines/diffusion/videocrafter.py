"""VideoCrafter2 as a backbone: a 3D U-Net that predicts noise, over a VAE of single images.

It is the model that the CPAG paper uses: Chen et al., "VideoCrafter2: Overcoming data limitations
for high-quality video diffusion models", CVPR 2024. It is published as one model.ckpt, which is
converted here to diffusers' networks. Their dimensions come from the shapes of its tensors.
"""

import pickle
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import init_empty_weights
from diffusers import AutoencoderKL, UNet3DConditionModel
from diffusers.loaders import single_file_utils as ldm
from diffusers.models.embeddings import TimestepEmbedding
from torch import Tensor
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer

from anytween import hub
from anytween.engines.diffusion import backbone, text_to_video
from anytween.engines.diffusion.pretrained import VIDEOCRAFTER_SIZE
from anytween.engines.diffusion.pretrained_source import CHECKPOINT
from anytween.errors import ModelError

TOKENIZER_ID = "laion/CLIP-ViT-H-14-laion2B-s32B-b79K"  # the checkpoint holds none
TEXT_TOKENS, FPS, VAE_SCALING_FACTOR = 77, 8, 0.18215
MAX_FPS = 30  # that it is told; its authors' own script says 28
VAE_BYTES_PER_PIXEL = 5e3  # about ten float32 maps of 128 channels
Weights = Mapping[str, Tensor]
UNET_PREFIX, VAE_PREFIX = "model.diffusion_model.", "first_stage_model."
TEXT_PREFIX = "cond_stage_model.model."
BLOCK_LAYERS = ("resnets", "attentions", "temp_attentions")
MID_BLOCK_LAYERS = ("resnets.0", "attentions.0", "temp_attentions.0", "resnets.1")
UNET_SUBSTITUTIONS = {  # for re.sub, in order: from the checkpoint's names to diffusers'
    r"^time_embed\.": "time_embedding.",
    r"_embedding\.0": "_embedding.linear_1",
    r"_embedding\.2": "_embedding.linear_2",
    r"^input_blocks\.0\.0": "conv_in",
    r"^init_attn\.0": "transformer_in",
    r"^out\.0": "conv_norm_out",
    r"^out\.2": "conv_out",
    r"in_layers\.0": "norm1",
    r"in_layers\.2": "conv1",
    r"emb_layers\.1": "time_emb_proj",
    r"out_layers\.0": "norm2",
    r"out_layers\.3": "conv2",
    r"skip_connection": "conv_shortcut",
}


class VideoCrafterBackbone(text_to_video.TextToVideoBackbone):
    """The U-Net, VAE and text encoder of the model.ckpt in `folder`."""

    guidance_scale = 12.0

    def __init__(self, folder: Path, device: torch.device):
        self.device, self.dtype = device, text_to_video.choose_weight_dtype(device, torch.float16)
        weights = read_checkpoint(folder / CHECKPOINT)
        self.tokenizer = _load_tokenizer(folder / "tokenizer")
        self.unet = build_unet(weights).to(self.dtype)
        self.text_encoder = build_text_encoder(weights).to(self.dtype)
        self.vae = build_vae(weights).float()
        self.placement = text_to_video.Placement(
            device, self.vae, [self.unet], self.text_encoder, VAE_BYTES_PER_PIXEL
        )
        self.latent_channels = self.vae.config.latent_channels
        self.spatial_compression = 2 ** (len(self.vae.config.block_out_channels) - 1)
        multiple = 8 * self.spatial_compression  # the U-Net halves its latents three times
        self.config = backbone.BackboneConfig(
            VIDEOCRAFTER_SIZE, multiple, rate=FPS, text_conditioned=True
        )

    def encode_prompt(self, prompt: str) -> Tensor:
        tokens = self.tokenizer(prompt, truncation=True, max_length=TEXT_TOKENS).input_ids
        padded = F.pad(torch.tensor([tokens], device=self.device), (0, TEXT_TOKENS - len(tokens)))
        embeds: Tensor = self.text_encoder(padded).last_hidden_state
        return embeds

    def get_told_rate(self) -> float:
        return min(max(1, round(self.rate or FPS)), MAX_FPS)

    def get_levels(self, positions: Tensor) -> backbone.NoiseLevels:
        return backbone.get_ddpm_levels(positions, backbone.VIDEOCRAFTER_RESCALE)

    def denoise(self, latents: Tensor, levels: backbone.NoiseLevels) -> Tensor:
        level = levels.unsqueeze()
        signal: Tensor = latents - level.sigma * self.predict_with_cfg(latents, levels)
        return signal.div(level.alpha)

    def predict(self, latents: Tensor, timesteps: Tensor, prompt_embeds: Tensor) -> Tensor:
        return predict_noise(
            self.unet, latents.to(self.dtype), timesteps, prompt_embeds, self.get_told_rate()
        )

    def encode(self, images: Tensor) -> Tensor:
        self.placement.prepare_vae(images[0, 0].numel())
        latents = [self.vae.encode(2 * image - 1).latent_dist.mode() for image in images.split(1)]
        return VAE_SCALING_FACTOR * torch.cat(latents)

    def decode(self, latents: Iterable[Tensor]) -> Iterator[Tensor]:
        for latent in latents:
            self.placement.prepare_vae(latent[0].numel() * self.spatial_compression**2)
            image = self.vae.decode(latent[None] / VAE_SCALING_FACTOR).sample[0]
            yield (image.clamp(-1, 1) + 1) / 2


def predict_noise(
    unet: Any, latents: Tensor, timesteps: Tensor, prompt_embeds: Tensor, fps: float = FPS
) -> Tensor:
    """Run the U-Net on latents (B, C, F, h, w), with a timestep for each frame, (B, F).

    diffusers' U-Net takes one timestep for a whole clip, so hooks hand each of its blocks the
    frames' own time embeddings, with that of the frame rate added.
    """
    times = timesteps.flatten()
    sinusoids = unet.time_proj(torch.cat([times, times.new_tensor([fps])])).to(latents.dtype)
    embedding = F.silu(unet.time_embedding(sinusoids[:-1]) + unet.fps_embedding(sinusoids[-1:]))
    with ExitStack() as hooks:
        for name, layer in unet.named_modules():
            if name.endswith("time_emb_proj"):
                hooks.enter_context(layer.register_forward_pre_hook(lambda *_: embedding))
        noise: Tensor = unet(latents, 0, prompt_embeds).sample
    return noise


def _load_tokenizer(folder: Path) -> Any:
    """Load CLIP's tokenizer from `folder` if that exists, and otherwise from Hugging Face."""
    if folder.is_dir():
        return CLIPTokenizer.from_pretrained(folder)
    try:
        downloaded = hub.download_snapshot(TOKENIZER_ID, ["vocab.json", "merges.txt"])
    except ModelError as error:
        raise ModelError(f"{error}; put its vocab.json and merges.txt in {folder}") from error
    return CLIPTokenizer.from_pretrained(downloaded)


def read_checkpoint(path: Path) -> Weights:
    """Return the tensors in a model.ckpt, running no code. Raise ModelError for another file."""
    try:
        stored = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, EOFError) as error:
        raise ModelError(f"{path} is damaged, or holds code beside its weights") from error
    weights: Weights = stored.get("state_dict", stored)
    if f"{UNET_PREFIX}fps_embedding.0.weight" not in weights:
        raise ModelError(f"{path} is not a checkpoint of VideoCrafter2")
    return weights


def convert_unet_key(key: str) -> str:
    """Return diffusers' name for one of the U-Net's tensors in the checkpoint."""
    key = key.removeprefix(UNET_PREFIX)
    for old, new in UNET_SUBSTITUTIONS.items():
        key = re.sub(old, new, key)
    if match := re.fullmatch(r"middle_block\.(\d)\.(.+)", key):
        key = f"mid_block.{MID_BLOCK_LAYERS[int(match[1])]}.{match[2]}"
    elif match := re.fullmatch(r"(in|out)put_blocks\.(\d+)\.(\d)\.(.+)", key):
        direction, rest = "down" if match[1] == "in" else "up", match[4]
        block, layer = divmod(int(match[2]) - (direction == "down"), 3)
        if rest.startswith(("op.", "conv.")):
            return f"{direction}_blocks.{block}.{direction}samplers.0.conv.{rest.partition('.')[2]}"
        key = f"{direction}_blocks.{block}.{BLOCK_LAYERS[int(match[3])]}.{layer}.{rest}"
    return re.sub(r"resnets(\.\d)\.temopral_conv", r"temp_convs\1", key)  # sic


def build_unet(weights: Weights) -> Any:
    """Build diffusers' UNet3DConditionModel from the checkpoint, with an `fps_embedding` added."""
    state = {convert_unet_key(key): weights[key] for key in weights if key.startswith(UNET_PREFIX)}
    for name in ("transformer_in.proj_in.weight", "transformer_in.proj_out.weight"):
        state[name] = state[name].squeeze(-1)
    widths = [len(state[f"down_blocks.{block}.resnets.0.conv1.bias"]) for block in range(4)]
    keys = state["mid_block.attentions.0.transformer_blocks.0.attn2.to_k.weight"]
    with init_empty_weights():
        unet = UNet3DConditionModel(
            block_out_channels=widths,
            cross_attention_dim=keys.shape[1],
            attention_head_dim=len(state["transformer_in.proj_in.bias"]) // 8,
        )
        unet.fps_embedding = TimestepEmbedding(widths[0], 4 * widths[0])
    return _assign_weights(unet, state)


def build_vae(weights: Weights) -> Any:
    """Build diffusers' AutoencoderKL from the checkpoint."""
    down = f"{VAE_PREFIX}encoder.down"
    blocks = _count_keys(weights, rf"{down}\.\d+\.block\.0\.conv1\.bias")
    widths = [len(weights[f"{down}.{block}.block.0.conv1.bias"]) for block in range(blocks)]
    with init_empty_weights():
        vae = AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * blocks,
            up_block_types=["UpDecoderBlock2D"] * blocks,
            block_out_channels=widths,
            layers_per_block=_count_keys(weights, rf"{down}\.0\.block\.\d+\.conv1\.bias"),
        )
    return _assign_weights(vae, ldm.convert_ldm_vae_checkpoint(weights, vae.config))


def build_text_encoder(weights: Weights) -> Any:
    """Build OpenCLIP's text encoder from the checkpoint, without its last layer."""
    vocab_size, width = weights[f"{TEXT_PREFIX}token_embedding.weight"].shape
    layers = _count_keys(weights, rf"{TEXT_PREFIX}transformer\.resblocks\.\d+\.ln_1\.bias")
    config = CLIPTextConfig(
        vocab_size=vocab_size,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers - 1,
        num_attention_heads=max(1, width // 64),
        hidden_act="gelu",
    )
    with init_empty_weights():
        encoder = CLIPTextModel(config)
    converted = ldm.convert_open_clip_checkpoint(encoder, weights, TEXT_PREFIX)
    state = {key.removeprefix("text_model."): tensor for key, tensor in converted.items()}
    return _assign_weights(encoder, {key: state[key] for key in encoder.state_dict()})


def _count_keys(weights: Weights, pattern: str) -> int:
    return sum(bool(re.fullmatch(pattern, key)) for key in weights)


def _assign_weights(network: Any, weights: Weights) -> Any:
    """Load `weights` into an empty network without copying them, and return it frozen."""
    network.load_state_dict(weights, assign=True)
    return network.eval().requires_grad_(False)
