"""The rounds of a divided call are kernels that Triton runs and compiles too."""

import pytest

from tests.support.process import run_python

pytestmark = [pytest.mark.torch, pytest.mark.exhaustive]

# One device with no peers, which has all the rows and classes but still cuts them into rounds.
PROGRAM = """
    import contextlib, os, torch, xploss
    from tests.kernels.triton_on_cpu import compiled
    from xploss._backends.prepare import prepare
    from xploss._backends.torch.sharded.cuts import MeshCut
    from xploss._backends.torch.sharded.shard import Shard

    torch.manual_seed(0)
    x, labels = torch.randn(3, 20_000, requires_grad=True), torch.tensor([19_999, -100, 5])
    shard = Shard(None, tuple(MeshCut(None, (), (), n, 0) for n in x.shape))
    arguments = {"prediction": x, "target": labels, "ignore_index": -100}
    call = prepare(shard, xploss.softmax_cross_entropy.definition, arguments)
    found = []

    def step():
        found.append(shard.value(*call))
        found.extend(torch.autograd.grad(found[0], x))

    interprets = os.environ["TRITON_INTERPRET"] == "1"
    with contextlib.nullcontext() if interprets else compiled() as binaries:
        print(xploss.explain(step).path)
    if interprets:
        expected = torch.nn.functional.cross_entropy(x, labels)
        torch.testing.assert_close(found, [expected, *torch.autograd.grad(expected, x)])
    else:
        assert binaries and all(binary.asm["cubin"] for binary in binaries)
"""


@pytest.mark.parametrize("interpret", [1, 0])
def test_cross_entropy(interpret):
    pytest.importorskip("triton")
    assert run_python(PROGRAM, TRITON_INTERPRET=interpret) == "triton"
