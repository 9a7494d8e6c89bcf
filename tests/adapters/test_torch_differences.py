"""Where `xploss.torch` differs from torch, as docs/migration.md lists, and how it words errors."""

import math

import pytest

torch = pytest.importorskip("torch")

import xploss  # noqa: E402
import xploss.torch as nn  # noqa: E402
import xploss.torch.functional as F  # noqa: E402

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:.*(batchmean|target size)")]

PEER, T, INF, NAN = torch.nn.functional, torch.tensor, math.inf, math.nan
ROWS = torch.zeros(2, 3)


@pytest.fixture(autouse=True)
def portable():
    with xploss.engine("portable"):
        yield


def approx(x):
    return pytest.approx(x, rel=1e-3, abs=0, nan_ok=True)


VALUES = {
    "every label ignored": (lambda f: f.cross_entropy(ROWS, T([-100, -100])), NAN, 0),
    "weights all 0": (lambda f: f.mse_loss(ROWS, ROWS + 1, weight=ROWS), NAN, 0),
    "empty batch": (lambda f: f.l1_loss(ROWS[:0], ROWS[:0]), NAN, 0),
    "forbidden class": (lambda f: f.cross_entropy(T([0, -INF]), T([1.0, 0])), NAN, 0),
    "forbidden class in KL": (lambda f: f.kl_div(T([0, -INF]), T([1.0, 0])), NAN, 0),
    "infinite logit": (lambda f: f.binary_cross_entropy_with_logits(T(INF), T(1.0)), NAN, 0),
    "confident row": (lambda f: f.cross_entropy(T([30.0, 0]), T(0)), 0, math.exp(-30)),
    "large soft margin": (lambda f: f.soft_margin_loss(T(-100.0), T(1.0)), INF, 100),
    "many float16 rows": (
        lambda f: f.cross_entropy(torch.zeros(70_000, 3).half(), torch.zeros(70_000).long()),
        NAN,
        math.log(3),
    ),
    "tiny vectors": (
        lambda f: f.cosine_embedding_loss(T([1e-9, 0]), T([1e-9, 0]), T(1)),
        1,
        0,
    ),
    "cosine label 0": (lambda f: f.cosine_embedding_loss(T([1.0]), T([1.0]), T(0)), 0, 1),
    "hinge label 0": (lambda f: f.hinge_embedding_loss(T(0.25), T(0)), 1, 0.75),
    "class listed twice": (lambda f: f.multilabel_margin_loss(T([0.0, 0]), T([0, 0])), 1, 0.5),
    "unnormalised CTC": (
        lambda f: f.ctc_loss(torch.zeros(1, 1, 2), T([[1]]), T([1]), T([1])),
        0,
        math.log(2),
    ),
}


@pytest.mark.parametrize("case", VALUES)
def test_values(case):
    call, theirs, ours = VALUES[case]
    assert call(PEER).item() == approx(theirs)
    assert call(F).item() == approx(ours)


SLOPES = {
    "NaN in an ignored row": (
        lambda f, x: f.cross_entropy(x[:, None], T([-100, 0])),
        [NAN, 0.0],
        NAN,
    ),
    "zero vector": (lambda f, x: f.cosine_embedding_loss(x, T([1.0, 0]), T(1)), [0.0, 0.0], -1e6),
    "no alignment": (
        lambda f, x: f.ctc_loss(x.view(1, 1, 2), T([[1, 1]]), T([1]), T([2])),
        [-math.log(2)] * 2,
        NAN,
    ),
}


@pytest.mark.parametrize("case", SLOPES)
def test_slopes_that_are_zero_here(case):
    call, point, theirs = SLOPES[case]
    x = T(point, requires_grad=True)
    assert torch.autograd.grad(call(PEER, x), x)[0][0].item() == approx(theirs)
    assert not torch.autograd.grad(call(F, x), x)[0].any()


UNCHECKED = {
    r"binary_cross_entropy_with_logits: target\[0, 0\] is -1": lambda f: (
        f.binary_cross_entropy_with_logits(ROWS, ROWS - 1)
    ),
    r"cross_entropy: target\[0, 0\] is -1": lambda f: f.cross_entropy(ROWS, ROWS - 1),
    r"poisson_nll_loss: target\[0, 0\] is -1": lambda f: f.poisson_nll_loss(ROWS, ROWS - 1),
    r"hinge_embedding_loss: target\[0, 0\] is 2": lambda f: f.hinge_embedding_loss(ROWS, ROWS + 2),
}


@pytest.mark.parametrize("message", UNCHECKED)
def test_targets_outside_the_documented_range_are_refused(message):
    assert UNCHECKED[message](PEER).isfinite()
    with pytest.raises(ValueError, match=f"^{message}"):
        UNCHECKED[message](F)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("convert", [torch.jit.script, torch.fx.symbolic_trace])
def test_torchscript_and_fx_are_refused(convert):
    assert convert(torch.nn.MSELoss())(ROWS, ROWS) == 0
    with pytest.raises((torch.jit.frontend.FrontendError, torch.fx.proxy.TraceError)):
        convert(nn.MSELoss())


def test_autocast_gives_float32_where_torch_keeps_16_bits():
    x = torch.ones(2, dtype=torch.bfloat16)
    with torch.autocast("cpu"):
        assert PEER.gaussian_nll_loss(x, x, x).dtype == torch.bfloat16
        assert F.gaussian_nll_loss(x, x, x).dtype == torch.float32


LABELS, FRAMES = T([0, 1]), torch.zeros(4, 2, 3)
ERRORS = {
    r"cross_entropy: target\[1\] is 3, .* below 3\. .* as ignore_index\.$": lambda: F.cross_entropy(
        ROWS, T([0, 3])
    ),
    r"cross_entropy: input has shape \(4, 2, 3\) .* Move the classes to axis 1\.$": lambda: (
        F.cross_entropy(FRAMES, torch.zeros(4, 2).long())
    ),
    r"nll_loss: weight has shape \(2,\), .* for each class\.$": lambda: F.nll_loss(
        ROWS, LABELS, torch.ones(2)
    ),
    r"binary_cross_entropy: input\[0, 0\] is 2, .* use binary_cross_entropy_with_logits": lambda: (
        F.binary_cross_entropy(ROWS + 2, ROWS)
    ),
    r"binary_cross_entropy_with_logits: input has shape \(2, 1\) .* input\[\.\.\., 0\]": lambda: (
        F.binary_cross_entropy_with_logits(ROWS[:, :1], ROWS[:, 0])
    ),
    r"poisson_nll_loss: input\[0, 0\] is -1, .* pass log_input=True": lambda: F.poisson_nll_loss(
        ROWS - 1, ROWS, log_input=False
    ),
    r"gaussian_nll_loss: var\[0, 0\] is -1": lambda: F.gaussian_nll_loss(ROWS, ROWS, ROWS - 1),
    r"gaussian_nll_loss: var has shape \(3,\)": lambda: F.gaussian_nll_loss(ROWS, ROWS, ROWS[0]),
    r"cosine_embedding_loss: target\[1\] is 2": lambda: F.cosine_embedding_loss(
        ROWS, ROWS, T([1, 2])
    ),
    r"margin_ranking_loss: input1 has shape \(2, 1\), .* same number of axes": lambda: (
        F.margin_ranking_loss(ROWS[:, :1], ROWS[:, 0], LABELS)
    ),
    r"multi_margin_loss: p is 3": lambda: F.multi_margin_loss(ROWS, LABELS, p=3),
    r"multi_margin_loss: target\[0\] is -100, .* Correct the value": lambda: F.multi_margin_loss(
        ROWS, T([-100, 0])
    ),
    r"multilabel_margin_loss: .* padded with -1": lambda: F.multilabel_margin_loss(ROWS, ROWS),
    r"triplet_margin_loss: margin is 0": lambda: F.triplet_margin_loss(ROWS, ROWS, ROWS, 0),
    r"linear_cross_entropy: input has shape \(2, 3\) and linear_weight": lambda: (
        F.linear_cross_entropy(ROWS, ROWS.T, LABELS)
    ),
    r"ctc_loss: targets holds 2 labels": lambda: F.ctc_loss(FRAMES, T([1, 1]), [4, 4], [2, 1]),
    r"ctc_loss: input_lengths\[1\] is 5": lambda: F.ctc_loss(FRAMES, T([1, 1]), [4, 5], [1, 1]),
}


@pytest.mark.parametrize("message", ERRORS, ids=lambda message: message.partition(":")[0])
def test_errors_use_torchs_names(message):
    with pytest.raises(ValueError, match=f"^{message}"):
        ERRORS[message]()
