"""What only a real GPU can show."""

import pytest

import xploss

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.cuda


def step(name, rows=256, classes=50_257):
    """A function that computes a loss and its gradient, and the tensor that it reads."""
    labels = torch.randint(classes, (rows,), device="cuda")
    labels[::5] = -100
    options = {"device": "cuda", "dtype": torch.bfloat16}
    if name == "softmax_cross_entropy":
        x, others = torch.randn(rows, classes, **options), (labels,)
    else:
        x, others = torch.randn(rows, 64, **options), (torch.randn(classes, 64, **options), labels)
    function = xploss.value_and_grad(getattr(xploss, name))
    assert xploss.explain(function, x, *others).path == "triton"
    return lambda: function(x, *others), x


BOTH = pytest.mark.parametrize("name", ["softmax_cross_entropy", "linear_cross_entropy"])


def test_logits_of_more_than_2_to_the_31_elements():
    rows, classes = 16_500, 131_072
    x = torch.zeros(rows, classes, device="cuda", dtype=torch.bfloat16)
    x[-1].normal_()
    labels = torch.randint(classes, (rows,), device="cuda")

    _, slope = xploss.value_and_grad(xploss.softmax_cross_entropy)(x, labels, reduction="sum")

    right = x[-1].double().softmax(0)
    right[labels[-1]] -= 1
    assert x.numel() > 2**31
    torch.testing.assert_close(slope[-1].double(), right, rtol=1e-2, atol=0)


@BOTH
def test_capture_in_a_cuda_graph(name):
    run, x = step(name)
    graph = torch.cuda.CUDAGraph()
    # Capture keeps ignored tokens, which takes another kernel. Compile it ahead of the capture.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        run()
    with torch.cuda.graph(graph):
        captured = run()
    x.normal_()
    graph.replay()
    torch.testing.assert_close(captured, run(), rtol=2e-2, atol=1e-4)


@BOTH
def test_a_side_stream(name):
    run, x = step(name)
    fresh, stream = torch.randn_like(x), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)  # a kernel on the default stream would overtake the copy
        x.copy_(fresh)
        found = run()
    stream.synchronize()
    torch.testing.assert_close(found, run(), rtol=0, atol=0)


def test_no_call_waits_for_the_device():
    run, _ = step("softmax_cross_entropy")
    torch.cuda.set_sync_debug_mode("error")
    try:
        value, _ = run()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert value.isfinite()


def test_programs_that_never_wait_write_the_same_bits(monkeypatch):
    from xploss._kernels import cuda

    run, _ = step("softmax_cross_entropy")
    patient = run()
    monkeypatch.setattr(cuda, "PATIENCE", 0)
    torch.testing.assert_close(run(), patient, rtol=0, atol=0)
