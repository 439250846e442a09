"""A small random DeepSeek-V3, and transformers' logits for it."""

import json
from pathlib import Path

import torch
from transformers import DeepseekV3Config, DeepseekV3ForCausalLM

VOCABULARY, CONTEXT, HEADS = 128, 256, 16
# Either side of the pages of 16 and of 64.
PROMPT_LENGTHS = (1, 2, 15, 63, 64, 65, 200)
NEW_TOKENS = 5
_YARN = {
    "rope_type": "yarn",
    "rope_theta": 10000.0,
    "factor": 2.0,
    "original_max_position_embeddings": CONTEXT // 2,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
}


def save(folder):
    config = DeepseekV3Config(
        vocab_size=VOCABULARY,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        # The engines' experts need their compiled operators.
        first_k_dense_replace=2,
        moe_layer_freq=1,
        num_attention_heads=HEADS,
        num_key_value_heads=HEADS,
        q_lora_rank=64,
        max_position_embeddings=CONTEXT,
        rope_parameters=_YARN,
        # Scores then spread enough for a wrong length or page to show.
        initializer_range=0.08,
        bos_token_id=None,
        eos_token_id=None,
    )
    torch.manual_seed(0)
    DeepseekV3ForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
    return str(folder)


def variant(model, folder, **changes):
    """A folder with only a changed configuration."""
    config = json.loads(Path(model, "config.json").read_text())
    Path(folder, "config.json").write_text(json.dumps(config | changes))
    return str(folder)


def prompts(lengths=PROMPT_LENGTHS):
    random = torch.Generator().manual_seed(1)
    return [torch.randint(VOCABULARY, (length,), generator=random).tolist() for length in lengths]


def errors(model, prompts, answers, found, fp8_cache=False):
    """The largest errors of `found`, and of transformers in bf16, against transformers in float32.

    `found` has, for each token of each answer, the vocabulary's logits up to a constant.
    With `fp8_cache`, the run in bf16 rounds its latent rows to fp8, as the engine's cache does.
    """

    def logits(dtype):
        own = DeepseekV3ForCausalLM.from_pretrained(model, dtype=dtype)
        for layer in own.model.layers if fp8_cache and dtype == torch.bfloat16 else ():
            layer.self_attn.kv_a_layernorm.register_forward_hook(
                lambda module, given, rows: rows.to(torch.float8_e4m3fn).to(dtype)
            )
        with torch.no_grad():
            steps = [
                own(torch.tensor([prompt + answer[:-1]])).logits[0, len(prompt) - 1 :]
                for prompt, answer in zip(prompts, answers, strict=True)
            ]
        return torch.stack(steps).float()

    def centred(values):
        return values - values.mean(-1, keepdim=True)

    exact = centred(logits(torch.float32))
    assert exact.shape == (len(prompts), NEW_TOKENS, VOCABULARY)
    return tuple(
        float(((centred(each) - exact).norm(dim=-1) / exact.norm(dim=-1)).max())
        for each in (torch.tensor(found), logits(torch.bfloat16))
    )
