"""The sum over a lattice's paths under torch's autograd, eager and compiled."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from xploss._backends import find
from xploss._backends.base import Backend
from xploss._backends.lattice import portable, sweep
from xploss._backends.torch import gate
from xploss._backends.torch.compiled import VERSION
from xploss._core.engine import note
from xploss._core.lattice import Lattice
from xploss._core.types import Array


def run(backend: Backend, name: str, logits: Array, lattice: Lattice) -> Array:
    wanted = torch.is_grad_enabled() and logits.requires_grad
    plain = all(type(x) in gate.PLAIN and not x.is_meta for x in (logits, *lattice))
    if is_compiling():
        if plain and gate.compiles_plainly():
            return _forward(VERSION, name, logits, *lattice, wanted)[0]
        return portable.losses(backend, logits, lattice)
    reason = gate.transformation() or backend.refusal()
    if reason or not plain:
        note(name, "portable", reason or "the tensors are not plain ones")
        return portable.losses(backend, logits, lattice)
    if not wanted:
        return sweep.forward(backend, name, logits.detach(), lattice, wanted).totals
    return XplossLattice.apply(logits, name, lattice)


def _slope(
    logits: Tensor, symbols: Tensor, leads: Tensor, shares: Tensor, scales: Tensor
) -> Tensor:
    with torch.no_grad(), torch.autocast(logits.device.type, enabled=False):
        return sweep.backward(find([logits]), logits, symbols, leads, shares, scales)


class XplossLattice(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, logits: Tensor, name: str, lattice: Lattice) -> Tensor:
        losses, leads, shares = sweep.forward(find([logits]), name, logits, lattice, True)
        ctx.save_for_backward(logits, leads, shares, *lattice)
        return losses

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        logits, leads, shares, *lattice = ctx.saved_tensors
        if gate.is_plain_backward(upstream) and not upstream._is_zerotensor():
            return _slope(logits, lattice[0], leads, shares, upstream), None, None
        # A gradient that can be differentiated, batched or traced in its turn.
        again = torch.is_grad_enabled()
        with torch.enable_grad():
            losses = portable.losses(find([logits]), logits, Lattice(*lattice))
            return torch.autograd.grad(losses, logits, upstream, create_graph=again)[0], None, None


# Under torch.compile these operators hide the loop over the frames, and run the kernels.


def _compute_forward(
    version: str,
    name: str,
    logits: Tensor,
    symbols: Tensor,
    skips: Tensor,
    sizes: Tensor,
    frames: Tensor,
    wanted: bool,
) -> list[Tensor]:
    lattice = Lattice(symbols, skips, sizes, frames)
    with torch.no_grad():
        found = sweep.forward(find([logits]), name, logits, lattice, wanted)
    return [x.contiguous() for x in found]


def _blank_forward(version: str, name: str, logits: Tensor, *rest: Any) -> list[Tensor]:
    (batch, time, _), (symbols, *_, wanted) = logits.shape, rest
    dtype = torch.promote_types(logits.dtype, torch.float32)
    shares = logits.new_empty((batch, time if wanted else 0, symbols.shape[1]), dtype=dtype)
    return [shares.new_empty((batch,)), symbols.new_empty((batch, time)), shares]


def _compute_backward(
    logits: Tensor, symbols: Tensor, leads: Tensor, shares: Tensor, scales: Tensor
) -> Tensor:
    slope = _slope(logits, symbols, leads, shares, scales)
    promised = torch.empty_like(logits, device="meta").stride()
    return slope if slope.stride() == promised else torch.empty_like(logits).copy_(slope)


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.save_for_backward(*inputs[2:4], *output[1:])


def _differentiate(ctx: Any, upstream: list[Tensor]) -> tuple[Tensor | None, ...]:
    return None, None, _backward(*ctx.saved_tensors, upstream[0]), *[None] * 5


_forward = torch.library.custom_op("xploss::lattice", _compute_forward, mutates_args=())
_backward = torch.library.custom_op("xploss::lattice_slope", _compute_backward, mutates_args=())
_forward.register_fake(_blank_forward)
_backward.register_fake(lambda logits, *_: torch.empty_like(logits))
_forward.register_autograd(_differentiate, setup_context=_save)
