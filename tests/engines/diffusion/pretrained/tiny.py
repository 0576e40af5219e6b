"""Models with random weights, a few thousand times too small, saved as the real ones are."""

import re
import string

import diffusers
import torch
import transformers
from diffusers.models.embeddings import TimestepEmbedding

WAN = {  # the pipeline, and its options
    "wan2.1": ("WanPipeline", {}),
    "wan2.2-ti2v": ("WanPipeline", {"expand_timesteps": True}),
    "wan2.2-experts": ("WanPipeline", {"boundary_ratio": 0.875}),
    "skyreels": ("SkyReelsV2Pipeline", {}),
    "skyreels-forcing": ("SkyReelsV2DiffusionForcingPipeline", {}),
}
UNET = {  # from diffusers' names back to the checkpoint's, in order
    r"temp_convs(\.\d)": r"resnets\1.temopral_conv",
    r"(resnets\.\d\.)norm1": r"\1in_layers.0",
    r"(resnets\.\d\.)conv1": r"\1in_layers.2",
    r"(resnets\.\d\.)norm2": r"\1out_layers.0",
    r"(resnets\.\d\.)conv2": r"\1out_layers.3",
    r"time_emb_proj": "emb_layers.1",
    r"conv_shortcut": "skip_connection",
    r"linear_(\d)": lambda m: str(2 * int(m[1]) - 2),
    r"^time_embedding": "time_embed",
    r"^conv_in": "input_blocks.0.0",
    r"^transformer_in": "init_attn.0",
    r"^conv_norm_out": "out.0",
    r"^conv_out": "out.2",
    r"\.resnets\.(\d)": r".\1.0",
    r"\.attentions\.(\d)": r".\1.1",
    r"\.temp_attentions\.(\d)": r".\1.2",
    r"downsamplers\.0\.conv": "2.0.op",
    r"upsamplers\.0": "2.3",
    r"^mid_block\.(\d)\.(\d)": lambda m: f"middle_block.{3 * int(m[1]) + int(m[2])}",
    r"^down_blocks\.(\d)\.(\d)": lambda m: f"input_blocks.{3 * int(m[1]) + int(m[2]) + 1}",
    r"^up_blocks\.(\d)\.(\d)": lambda m: f"output_blocks.{3 * int(m[1]) + int(m[2])}",
}
VAE = {
    r"conv_norm_out": "norm_out",
    r"mid_block\.resnets\.(\d)": lambda m: f"mid.block_{int(m[1]) + 1}",
    r"mid_block\.attentions\.0": "mid.attn_1",
    r"group_norm": "norm",
    r"to_out\.0": "proj_out",
    r"to_([qkv])": r"\1",
    r"down_blocks": "down",
    r"up_blocks\.(\d)": lambda m: f"up.{1 - int(m[1])}",
    r"samplers\.0": "sample",
    r"resnets": "block",
}


def wan_pipeline(name):
    torch.manual_seed(0)
    kind, options = WAN[name]
    shape = {"num_attention_heads": 1, "attention_head_dim": 12, "ffn_dim": 16, "num_layers": 1}
    shape |= {"text_dim": 8, "freq_dim": 16}
    if kind == "WanPipeline":
        experts = ["transformer", *["transformer_2"] * ("boundary_ratio" in options)]
        parts = {expert: diffusers.WanTransformer3DModel(**shape) for expert in experts}
    else:
        rated = "Forcing" in kind
        parts = {
            "transformer": diffusers.SkyReelsV2Transformer3DModel(**shape, inject_sample_info=rated)
        }
    vae = {"base_dim": 4, "dim_mult": [1, 1, 1, 1], "num_res_blocks": 1}
    if "expand_timesteps" in options:
        vae |= {"is_residual": True, "patch_size": 2, "scale_factor_spatial": 16}
        vae |= {"in_channels": 12, "out_channels": 12}
    pieces = ["<pad>", "</s>", "<unk>", "\N{LOWER ONE EIGHTH BLOCK}", *string.ascii_lowercase]
    text = transformers.UMT5Config(vocab_size=32, d_model=8, d_kv=4, d_ff=8, num_layers=1)
    return getattr(diffusers, kind)(
        tokenizer=transformers.T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0),
        text_encoder=transformers.UMT5EncoderModel(text).eval(),
        vae=diffusers.AutoencoderKLWan(**vae).eval(),
        scheduler=diffusers.UniPCMultistepScheduler(  # at first order, with no corrector, Euler's
            prediction_type="flow_prediction",
            use_flow_sigmas=True,
            flow_shift=3.0,
            solver_order=1,
            disable_corrector=list(range(100)),
        ),
        **parts,
        **options,
    )


def save_videocrafter(folder):
    torch.manual_seed(0)
    unet = diffusers.UNet3DConditionModel(
        block_out_channels=(32, 32, 32, 64),
        layers_per_block=2,
        cross_attention_dim=16,
        attention_head_dim=8,
    )
    unet.fps_embedding = TimestepEmbedding(32, 128)
    vae = diffusers.AutoencoderKL(
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
        block_out_channels=(32, 32),
    )
    weights = renamed(unet, UNET, "model.diffusion_model.") | renamed(
        vae, VAE, "first_stage_model."
    )
    weights |= {f"cond_stage_model.model.{k}": v for k, v in OpenClip().state_dict().items()}
    torch.save({"state_dict": weights, "epoch": 0}, folder / "model.ckpt")
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    words = {word: n for n, word in enumerate(["!", *letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(words, [], pad_token="!", model_max_length=77)
    tokenizer.save_pretrained(folder / "tokenizer")


def renamed(network, changes, prefix):
    weights = {}
    for key, tensor in network.state_dict().items():
        for old, new in changes.items():
            key = re.sub(old, new, key)
        weights[prefix + key] = tensor
    return weights


class OpenClip(torch.nn.Module):
    """Its text tower in torch's own layers, read at the last layer but one."""

    def __init__(self, width=16):
        super().__init__()
        nn = torch.nn
        self.token_embedding, self.ln_final = nn.Embedding(55, width), nn.LayerNorm(width)
        self.positional_embedding = nn.Parameter(torch.randn(77, width))
        self.text_projection = nn.Parameter(torch.randn(width, width))
        self.transformer = nn.ModuleDict({"resblocks": nn.ModuleList()})
        for _ in range(3):
            mlp = {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
            block = {"attn": nn.MultiheadAttention(width, 1), "mlp": nn.ModuleDict(mlp)}
            block |= {"ln_1": nn.LayerNorm(width), "ln_2": nn.LayerNorm(width)}
            self.transformer.resblocks.append(nn.ModuleDict(block))

    def forward(self, tokens):
        x = self.token_embedding(tokens) + self.positional_embedding
        later = torch.ones(77, 77, dtype=torch.bool).triu(1)
        for block in self.transformer.resblocks[:-1]:
            x = x + block.attn(*[block.ln_1(x)] * 3, attn_mask=later)[0]
            x = x + block.mlp.c_proj(torch.nn.functional.gelu(block.mlp.c_fc(block.ln_2(x))))
        return self.ln_final(x)
