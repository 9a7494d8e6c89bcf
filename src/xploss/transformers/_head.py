"""Finds a model's head, and refuses what a weight and a bias do not describe."""

from typing import Any

import torch
from transformers.loss.loss_utils import ForCausalLMLoss

_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class Refusal(ValueError):
    """The patch cannot reproduce this model's loss."""


def refusal(model: Any, reason: str, fix: str = "Train this model without the patch.") -> Refusal:
    return Refusal(f"transformers.patch: model is a {type(model).__name__} {reason}. {fix}")


def _name(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__name__}"


def head_of(model: Any) -> Any:
    """The plain linear layer that gives a causal model's logits."""
    causal = "Pass a causal language model, such as AutoModelForCausalLM loads."
    head = model.get_output_embeddings()
    if head is None:
        raise refusal(model, "with no language-model head", causal)
    if model.config.is_encoder_decoder:
        raise refusal(model, "with an encoder and a decoder", causal)
    if (loss := model.loss_function) is not ForCausalLMLoss:
        name = getattr(loss, "__name__", type(loss).__name__)
        raise refusal(model, f"whose loss is {name}, not ForCausalLMLoss", causal)

    plain = "Leave the head out of adapters, quantisation and sharding, or do not patch."
    if type(head) is not torch.nn.Linear:
        raise refusal(model, f"whose head is a {_name(head)}, not a torch.nn.Linear", plain)
    for name, tensor in (("weight", head.weight), ("bias", head.bias)):
        if tensor is not None and not (type(tensor) in _PLAIN and tensor.is_floating_point()):
            reason = f"whose head's {name} is a {_name(tensor)} of {tensor.dtype}"
            raise refusal(model, reason, plain)
    if "forward" in head.__dict__ or any(getattr(head, hooks) for hooks in _HOOKS):
        fix = "Remove that, keep the model on one device if device_map added it, or do not patch."
        raise refusal(model, "whose head has a hook or a replaced forward", fix)
    return head
