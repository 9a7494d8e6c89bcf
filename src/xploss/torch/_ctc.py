"""``torch.nn.functional.ctc_loss``."""

import torch
from torch import Tensor
from torch.compiler import is_compiling

from xploss.losses._ctc import ctc
from xploss.torch._conventions import chosen, run


def _padded(targets: Tensor, lengths: Tensor, frames: int) -> tuple[Tensor, Tensor]:
    """A row for each sequence and its length, from all their labels end to end."""
    total = targets.shape[0]
    if not lengths.is_cpu or is_compiling():
        # The longest is not known without a wait. More labels than frames always cost infinity.
        width = min(total, frames + 1)
    elif int(lengths.sum()) == total:
        width = int(lengths.max()) if total else 0
    else:
        raise ValueError(
            f"ctc_loss: targets holds {total} labels end to end, but target_lengths adds up to "
            f"{int(lengths.sum())}. Make them agree, or pass a padded row for each sequence."
        )
    starts = (lengths.cumsum(0) - lengths).to(targets.device, non_blocking=True)
    places = starts[:, None] + torch.arange(width, device=targets.device)
    return targets[places.clamp(0, total - 1)], lengths.clamp(max=width)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """`xploss.ctc`, with time first. The mean first divides each loss by its number of labels."""
    if log_probs.ndim not in (2, 3):
        raise ValueError(
            f"ctc_loss: log_probs has shape {tuple(log_probs.shape)}. "
            "Pass shape (time, batch, classes) or (time, classes)."
        )
    reduction, batched = chosen(reduction), log_probs.ndim == 3
    lengths, counts = (torch.as_tensor(x).reshape(-1) for x in (input_lengths, target_lengths))
    if not batched:
        targets = targets.reshape(1, -1)
    elif targets.ndim == 1:
        targets, counts = _padded(targets, counts, log_probs.shape[0])
    device = log_probs.device
    result = run(
        "ctc_loss",
        ctc,
        log_probs.transpose(0, 1) if batched else log_probs[None],
        targets.to(device, torch.int64, non_blocking=True),
        lengths=lengths.to(device, non_blocking=True),
        target_lengths=counts.to(device, non_blocking=True),
        blank=blank,
        zero_infinity=bool(zero_infinity),
        per_label=reduction == "mean",
        reduction=reduction,
    )
    return result[0] if reduction == "none" and not batched else result
