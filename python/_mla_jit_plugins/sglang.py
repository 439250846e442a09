"""Gives SGLang `--attention-backend mla_jit`.

SGLang derives the page size, the form of prefill, the drafts' back ends and much else from the
back end's name. So the name is resolved to SGLang's own default, whose decode we then take over.
"""

import os
from collections.abc import Callable
from typing import Any

from sglang.srt.arg_groups.choices import add_attention_backend_choices
from sglang.srt.arg_groups.resolution_hooks import register_resolution_hook

NAME = "mla_jit"
# Carries the choice to the processes that SGLang starts, which load plugins before their arguments.
_CHOSEN = "_MLA_JIT_CHOSEN_IN_SGLANG"


def register() -> None:
    add_attention_backend_choices([NAME])
    # The first step of the resolution.
    register_resolution_hook("validate_removed_options")(_resolve)
    if os.environ.get(_CHOSEN):
        from mla_jit.engines._sglang.hooks import install

        install()


def _resolve(server_args: Any, step: Callable[[Any], None]) -> None:
    from sglang.srt.arg_groups.overrides import declare_resolution

    for phase in ("prefill", "decode", "speculative_draft"):
        if getattr(server_args, f"{phase}_attention_backend") == NAME:
            raise ValueError(
                f"--{phase.replace('_', '-')}-attention-backend is {NAME}; expected one of "
                f"SGLang's own, with --attention-backend {NAME} to take over its decode"
            )
    if server_args.attention_backend == NAME:
        os.environ[_CHOSEN] = "1"
        # The CPU's default keeps its indices inside one compiled operator.
        own = "torch_native" if server_args.device == "cpu" else None
        declare_resolution(server_args, NAME, attention_backend=own)
    else:
        os.environ.pop(_CHOSEN, None)
    step(server_args)
