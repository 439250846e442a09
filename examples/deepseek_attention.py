"""A decode step of transformers' DeepSeek-V3 attention layer, through mla-jit.

The layer expands its compressed cache into keys and values for every head. MLA decode instead
absorbs the key expansion into the query, attends to the compressed rows, and applies the value
expansion to the result. The weights here are random and the config is small.
"""

import torch
from transformers import DeepseekV3Config
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek

import mla_jit


def project(
    layer: deepseek.DeepseekV3Attention, hidden: torch.Tensor, angles: tuple[torch.Tensor, ...]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The queries' two parts, as (batch, heads, tokens, width), and the cache's rows."""
    q = layer.q_b_proj(layer.q_a_layernorm(layer.q_a_proj(hidden)))
    q = q.unflatten(-1, (layer.num_heads, -1)).transpose(1, 2)
    q_plain, q_rope = q.split([layer.qk_nope_head_dim, 64], dim=-1)
    latent, k_rope = layer.kv_a_proj_with_mqa(hidden).split([512, 64], dim=-1)
    q_rope, k_rope = deepseek.apply_rotary_pos_emb_interleave(q_rope, k_rope[:, None], *angles)
    return q_plain, q_rope, torch.cat([layer.kv_a_layernorm(latent), k_rope[:, 0]], dim=-1)


def decode_step(
    layer: deepseek.DeepseekV3Attention,
    q_plain: torch.Tensor,
    q_rope: torch.Tensor,
    cache: torch.Tensor,
) -> torch.Tensor:
    """The layer's output for one new token a sequence. Each sequence is one page of `cache`."""
    expansion = layer.kv_b_proj.weight.unflatten(0, (layer.num_heads, -1))
    to_keys, to_values = expansion.split([layer.qk_nope_head_dim, layer.v_head_dim], dim=1)
    q_latent = torch.einsum("bhd,hdc->bhc", q_plain, to_keys)
    out = mla_jit.decode(
        (q_latent.bfloat16(), q_rope.bfloat16()),
        cache,
        kv_indptr=torch.arange(len(cache) + 1, dtype=torch.int32, device=cache.device),
        sm_scale=layer.scaling,
    )
    return layer.o_proj(torch.einsum("bhc,hdc->bhd", out.float(), to_values).flatten(1))


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = DeepseekV3Config(
        hidden_size=256,
        num_attention_heads=16,
        num_key_value_heads=16,
        q_lora_rank=96,
        qk_nope_head_dim=32,
        v_head_dim=32,
        attn_implementation="eager",
    )
    layer = deepseek.DeepseekV3Attention(config, layer_idx=0).to(device).eval()
    # Sharpens the attention, which random weights leave nearly uniform.
    layer.q_b_proj.weight *= 4
    batch, length = 3, 128
    hidden = torch.randn(batch, length, config.hidden_size, device=device)
    positions = torch.arange(length, device=device).expand(batch, length)
    angles = deepseek.DeepseekV3RotaryEmbedding(config).to(device)(hidden, positions)

    # The last token sees all the others, so it needs no mask.
    expected = layer(hidden, angles, attention_mask=None)[0][:, -1]
    q_plain, q_rope, rows = project(layer, hidden, angles)
    out = decode_step(layer, q_plain[:, :, -1], q_rope[:, :, -1], rows.bfloat16())

    error = ((out - expected).norm(dim=-1) / expected.norm(dim=-1)).max()
    print(f"error against the layer's own float32 output: {error:.1e}")
    if not error < 1e-2:
        raise SystemExit("the error is more than rounding to bf16 explains")


if __name__ == "__main__":
    main()
