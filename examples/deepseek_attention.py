"""transformers' DeepSeek-V3 generates through mla-jit, from a batch that is padded on the left.

The weights here are random and the config is small, but for the attention's 512 + 64 values.
"""

import copy

import torch
from transformers import DeepseekV3Config, DeepseekV3ForCausalLM

from mla_jit.engines.transformers import enable


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    config = DeepseekV3Config(
        vocab_size=256,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=16,
        num_key_value_heads=16,
        q_lora_rank=96,
        qk_nope_head_dim=32,
        v_head_dim=32,
        initializer_range=0.05,
    )
    model = DeepseekV3ForCausalLM(config).to(device, torch.bfloat16).eval()
    reference = copy.deepcopy(model).float()

    enable(model)

    prompts = torch.randint(2, config.vocab_size, (3, 40), device=device)
    mask = torch.arange(40, device=device) >= torch.tensor([[0], [25], [39]], device=device)
    steps = 12
    result = model.generate(
        prompts,
        attention_mask=mask,
        min_new_tokens=steps,
        max_new_tokens=steps,
        pad_token_id=0,
        output_logits=True,
        return_dict_in_generate=True,
    )
    print("generated:", result.sequences[:, -steps:].tolist())

    # The unchanged model reads the same tokens in one pass.
    seen = torch.nn.functional.pad(mask, (0, steps - 1), value=True)
    positions = (seen.cumsum(1) - 1).clamp_min(0)
    expected = reference(result.sequences[:, :-1], seen, positions).logits[:, -steps:]
    error = ((torch.stack(result.logits, 1) - expected).norm(dim=-1) / expected.norm(dim=-1)).max()
    print(f"error against the model's own float32 logits: {error:.1e}")
    if not error < 3e-2:
        raise SystemExit("the error is more than rounding to bf16 explains")


if __name__ == "__main__":
    main()
