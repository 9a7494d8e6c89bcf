"""With `denominator`, DDP and FSDP2 under accumulation give the gradient of the global mean."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import xploss
from tests.distributed.calls import assert_close
from tests.distributed.workers import loopback, on_ranks
from tests.support.process import ROOT
from xploss.distributed import denominator

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch

import torch.distributed as dist  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from tests.distributed.meshes import collectives, divided, mesh, whole  # noqa: E402

LOSS = xploss.softmax_cross_entropy
KEPT = [[1, 8], [0, 0], [5, 0], [8, 3]]
"""Tokens that count, by rank and micro-batch."""


def data():
    """Features and labels, by rank and micro-batch."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(8, (4, 2, 8), generator=generator)
    labels[torch.arange(8) >= torch.tensor(KEPT)[..., None]] = -100
    return torch.randn(4, 2, 8, 4, generator=generator), labels


def model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 8))


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp2", "fsdp2 summing"])
@on_ranks
def test_accumulated_gradients_equal_those_of_one_process(wrapper):
    (x, labels), rank, averaged = data(), dist.get_rank(), wrapper != "fsdp2 summing"
    single, ours = model(), model()
    expected = torch.nn.functional.cross_entropy(single(x).flatten(0, 2), labels.flatten())
    expected.backward()

    if wrapper == "ddp":
        ours = torch.nn.parallel.DistributedDataParallel(ours)
    else:
        dist.fsdp.fully_shard(ours, mesh=mesh(1))
        ours.set_force_sum_reduction_for_comms(True)  # gloo has no other
        if not averaged:
            ours.set_gradient_divide_factor(1.0)
    count, total = denominator(LOSS, list(labels[rank]), averaged=averaged), torch.zeros(())
    for step in range(2):
        if wrapper == "ddp":
            ours.require_backward_grad_sync = step == 1
        else:
            ours.set_requires_gradient_sync(step == 1)
        loss = LOSS(ours(x[rank, step]), labels[rank, step], denominator=count)
        loss.backward()
        total += loss.detach()

    dist.all_reduce(total)
    found = [whole(parameter.grad) for parameter in ours.parameters()]
    assert_close(whole(total) / (4 if averaged else 1), whole(expected))
    for gradient, parameter in zip(found, single.parameters(), strict=True):
        assert_close(gradient, whole(parameter.grad))


class NoSync(TorchDispatchMode):
    """Fails on the operations that would wait for a GPU."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert not re.search("_local_scalar_dense|nonzero|is_nonzero|equal", str(function))
        return function(*args, **(kwargs or {}))


@on_ranks
def test_it_takes_one_collective_and_reads_no_value():
    labels = list(data()[1][dist.get_rank()])
    with collectives() as found, NoSync():
        count = denominator(LOSS, labels)
    assert [kind for kind, _ in found] == ["all_reduce"]
    assert (count.item(), count.dtype, count.shape) == (np.sum(KEPT) / 4, torch.float32, ())


@on_ranks
def test_weights_go_with_their_micro_batch_and_a_group_counts_only_its_ranks():
    labels, group = list(data()[1][dist.get_rank()]), mesh(2).get_group(1)
    keywords = {"weight": [torch.full((8,), 2.0), torch.full((8,), 3.0)], "class_weight": [0.5] * 8}
    with xploss.engine("portable"):
        count = denominator(LOSS, labels, group=group, **keywords)
    pair = np.reshape(KEPT, (2, 2, 2))[dist.get_rank() // 2]
    assert count.item() == 0.5 * np.sum(pair * [2, 3]) / 2
    with pytest.raises(TypeError, match="a DTensor holds every rank's part already"):
        denominator(LOSS, [divided(np.zeros(8, int), (0,))])


def test_one_process_needs_no_group():
    labels = data()[1]
    with xploss.engine("portable"):
        assert denominator(LOSS, labels).item() == denominator(LOSS, list(labels)).item() == 25
        assert denominator(LOSS, labels, device="meta").is_meta


def test_bad_micro_batches_are_refused():
    labels = list(data()[1][0])
    for targets in ([], [[1, 2]], np.zeros(3, int), iter(labels)):
        with pytest.raises(TypeError, match="one torch tensor for each micro-batch"):
            denominator(LOSS, targets)
    with pytest.raises(ValueError, match="mask has 1 tensors, but targets has 2"):
        denominator(LOSS, labels, mask=[labels[0] > 0])


def test_the_manuals_example_runs_under_torchrun(tmp_path):
    page = (ROOT / "docs" / "scaling.md").read_text(encoding="utf-8")
    command, printed = re.search(r"```sh\ntorchrun (.*)\n```\s*```text\n([^`]*)", page).groups()
    (tmp_path / "train.py").write_text("\n".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL)))
    done = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", "--local-addr=127.0.0.1", *command.split()],
        cwd=tmp_path,
        env=os.environ | {"GLOO_SOCKET_IFNAME": loopback(), "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout == printed
