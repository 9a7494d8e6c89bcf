"""Tells plain eager torch, where a kernel may read a tensor's memory, from everything else."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_exporting

PLAIN = (torch.Tensor, torch.nn.Parameter)

try:
    from torch._C import _are_functorch_transforms_active as _in_functorch
    from torch._C import _is_torch_function_mode_enabled as _in_function_mode
    from torch._C import _is_tracing
    from torch._C import _len_torch_dispatch_stack as _in_dispatch_mode
    from torch._C._autograd import _top_saved_tensors_default_hooks as _saving_hooks
    from torch._C._functorch import is_legacy_batchedtensor as _is_batched
    from torch.autograd.forward_ad import _current_level  # noqa: F401
    from torch.overrides import _get_current_function_mode_stack as _function_modes
    from torch.utils._device import DeviceContext
    from torch.utils._python_dispatch import _get_current_dispatch_mode_stack as _dispatch_modes

    SUPPORTED = True
except ImportError:
    SUPPORTED = False


def transformation() -> str:
    """What is watching or rewriting torch operations now, or "" if nothing is."""
    if is_compiling():
        return "torch.compile fuses the formula itself"
    if not SUPPORTED:
        return f"xploss cannot tell whether torch {torch.__version__} is tracing"
    if _is_tracing():
        return "torch.jit is tracing"
    if _in_functorch():
        return "a torch.func transform is active"
    if forward_ad._current_level >= 0:
        return "forward-mode autodiff is active"
    # The FLOP counter may wrap a checkpoint's forward pass alone, and both passes must agree.
    if _in_dispatch_mode() and any(
        type(mode).__module__ != "torch.utils.flop_counter" for mode in _dispatch_modes()
    ):
        return "a torch dispatch mode is active"
    if _in_function_mode() and any(type(mode) is not DeviceContext for mode in _function_modes()):
        return "a torch function mode is active"
    return ""


def is_sharded(operands: Mapping[str, Any]) -> bool:
    """Whether any operand is a DTensor. Importing that class would take a second."""
    return any(type(x).__name__ == "DTensor" for x in operands.values())


def is_plain_backward(upstream: torch.Tensor) -> bool:
    """Whether a backward pass only wants numbers, from an `upstream` that can be read."""
    return not (
        transformation()
        or torch.is_grad_enabled()
        or type(upstream) not in PLAIN
        or _is_batched(upstream)
    )


def compiles_plainly() -> bool:
    """Under ``torch.compile``: whether a custom operator would be differentiated rightly."""
    return SUPPORTED and not (is_exporting() or _in_functorch() or forward_ad._current_level >= 0)


def saving_is_hooked() -> bool:
    """Whether checkpointing or offloading decides what is kept for the backward pass."""
    return _saving_hooks(False) is not None
