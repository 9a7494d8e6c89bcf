"""Trains a causal language model from ``transformers`` without its logits."""

from typing import TypeVar

from transformers import PreTrainedModel

from xploss.transformers._forward import Forward

__all__ = ["patch"]

_Model = TypeVar("_Model")


def patch(model: _Model, *, eval_logits: bool = True, memory_budget: int | None = None) -> _Model:
    """Make `model` find its loss with `linear_cross_entropy`, and return it.

    A call with ``labels`` in training mode then gives the same loss and gradients, and None
    for ``logits``. Other calls, generation among them, are unchanged. Patching again only
    replaces the options.

    Parameters
    ----------
    eval_logits
        Whether a call with ``labels`` in evaluation mode still builds the logits.
    memory_budget
        Passed to `linear_cross_entropy`, in bytes.

    Raises
    ------
    ValueError
        If the model's head or loss cannot be reproduced. The model is then left as it was.
        Every later call checks this again.
    """
    if not isinstance(model, PreTrainedModel):
        raise TypeError(
            f"transformers.patch: model is a {type(model).__name__}, not a PreTrainedModel. "
            "Pass the causal language model itself, before PEFT, torch.compile or "
            "DistributedDataParallel wraps it."
        )
    if not isinstance(eval_logits, bool):
        raise TypeError(f"transformers.patch: eval_logits is {eval_logits!r}. Pass True or False.")
    if memory_budget is not None and (type(memory_budget) is not int or memory_budget < 1):
        raise ValueError(
            f"transformers.patch: memory_budget is {memory_budget!r}. "
            "Pass a positive integer number of bytes, such as 2**28, or None."
        )
    if installed := Forward.of(model):
        installed.eval_logits, installed.memory_budget = eval_logits, memory_budget
    else:
        forward = Forward(model, eval_logits, memory_budget)
        forward.probe()
        forward.install()
    return model
