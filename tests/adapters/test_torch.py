"""`xploss.torch` against ``torch.nn``: the same names, signatures, values and gradients."""

import copy
import inspect
import pickle

import pytest

torch = pytest.importorskip("torch")

import xploss  # noqa: E402
import xploss.torch as nn  # noqa: E402
import xploss.torch.functional as F  # noqa: E402
from tests.adapters.torch_cases import CASES, assert_same, drawn, outcome  # noqa: E402

pytestmark = [
    pytest.mark.torch,
    pytest.mark.filterwarnings("ignore:.*(target size|batchmean|size_average|elementwise_mean)"),
]

PEER = torch.nn.functional
LEFT_OUT = {"NLLLoss2d"}  # a deprecated alias
ON_KERNELS = sorted(CASES)


def sampled(names, default):
    rest = pytest.mark.exhaustive
    return [name if name in default else pytest.param(name, marks=rest) for name in names]


def compare(name, args, options):
    expected = outcome(getattr(PEER, name), args, options)
    assert_same(outcome(getattr(F, name), args, options), expected, f"{args} {options}")


def modules(name, seed, dtype=torch.float64):
    """Our module and torch's, alike in options and state, and their arguments."""
    (args, options), title = drawn(name, seed, dtype), CASES[name][0]
    accepted = inspect.signature(getattr(torch.nn, title)).parameters
    bias, options = "linear_bias" in options, {k: v for k, v in options.items() if k in accepted}
    if name == "linear_cross_entropy":
        classes, *outputs, features = args[1].shape
        options |= {"in_features": features, "num_classes": classes, "dtype": dtype}
        args, options = args[::2], options | {"out_features": tuple(outputs), "bias": bias}
    ours, theirs = (getattr(source, title)(**options) for source in (nn, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs, args


def test_every_loss_of_torch_is_offered_or_listed_as_left_out():
    classes = {name for name in dir(torch.nn) if "Loss" in name}
    functions = {
        name
        for name, x in vars(PEER).items()
        if callable(x) and name[0] != "_" and any(w in name for w in ("loss", "entropy", "kl_"))
    }
    assert classes - LEFT_OUT == set(nn.__all__) - {"functional"}
    assert functions == set(F.__all__) == set(CASES)


def test_signatures_are_torchs():
    def outline(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    for name in F.__all__:
        assert outline(getattr(F, name)) == outline(getattr(PEER, name))
    for name in set(nn.__all__) - {"functional"}:
        ours, theirs = getattr(nn, name), getattr(torch.nn, name)
        assert issubclass(ours, theirs)
        assert ours.forward is not theirs.forward
        assert outline(ours) == outline(theirs)
        assert outline(ours.forward) == outline(theirs.forward)


def test_other_names_are_torchs_own():
    assert (nn.Conv2d, nn.NLLLoss2d, nn.functional) == (torch.nn.Conv2d, torch.nn.NLLLoss2d, F)
    assert F.relu is PEER.relu
    assert not hasattr(nn, "MSELos")
    assert not hasattr(F, "__path__")


@pytest.mark.parametrize("name", CASES)
def test_functions_match_over_random_shapes_and_options(name):
    with xploss.engine("portable"):
        for seed in range(32):
            compare(name, *drawn(name, seed, torch.float64 if seed % 3 else torch.float32))


@pytest.mark.parametrize("name", CASES)
def test_modules_match_and_survive_copying_and_moving(name):
    with xploss.engine("portable"):
        for seed in range(8):
            ours, theirs, args = modules(name, seed)
            ours = pickle.loads(pickle.dumps(copy.deepcopy(ours)))
            assert type(ours) is getattr(nn, type(theirs).__name__)
            assert list(ours.state_dict()) == list(theirs.state_dict())
            assert repr(ours) == repr(theirs)
            assert_same(outcome(ours, args, {}), outcome(theirs, args, {}), f"seed {seed}")
            assert all(x.is_meta for x in ours.to("meta").state_dict().values())


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"ctc_loss"}))
def test_meta_tensors_give_the_shape_so_nothing_is_read_on_the_host(name):
    for seed in range(4):
        ours, theirs, args = modules(name, seed)
        blanks = [x.to("meta") if torch.is_tensor(x) else x for x in args]
        assert ours.to("meta")(*blanks).shape == theirs(*args).shape


def on_kernels(name, seed):
    args, options = drawn(name, seed, torch.float32)
    compare(name, args, options)
    return xploss.explain(getattr(F, name), *args, **options).path


@pytest.mark.parametrize("name", sampled(ON_KERNELS, ["mse_loss", "gaussian_nll_loss"]))
def test_the_kernels_run_and_match(name):
    assert on_kernels(name, 0) == "numba"


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ON_KERNELS)
def test_the_kernels_match_over_more_options(name):
    assert {on_kernels(name, seed) for seed in range(1, 5)} == {"numba"}


@pytest.mark.parametrize("name", [name for name in ON_KERNELS if name != "ctc_loss"])
def test_every_call_is_routed_to_the_kernels(name, monkeypatch):
    class Routed(Exception):
        """Stops the call where it would compile."""

    def stop(*_, **__):
        raise Routed

    monkeypatch.setattr("xploss._backends.torch.Runner", stop)
    monkeypatch.setattr("xploss._backends.recall._KNOWN", {})
    for seed in range(16):
        args, options = drawn(name, seed, torch.float32)
        with pytest.raises(Routed):
            getattr(F, name)(*args, **options)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", CASES)
def test_16_bit_inputs_keep_their_dtype_except_under_autocast(name, dtype):
    def widened(x):
        return x.double() if torch.is_tensor(x) and x.is_floating_point() else x

    for seed in range(4):
        args, options = drawn(name, seed, dtype)
        wide = [widened(x) for x in args]
        if name == "ctc_loss":  # rounding has left the rows unnormalised
            wide[0] = wide[0].log_softmax(-1)
        exact = getattr(PEER, name)(*wide, **{k: widened(x) for k, x in options.items()})
        with xploss.engine("portable"):
            assert_same([getattr(F, name)(*args, **options)], [exact.to(dtype)])
            with torch.autocast("cpu", dtype):
                found = getattr(F, name)(*args, **options)
        assert found.dtype == torch.float32
        assert_same([found.to(dtype)], [exact.to(dtype)])


@pytest.mark.parametrize("dtypes", [(torch.float16, torch.float32), (torch.float32, torch.float64)])
def test_mixed_dtypes_promote(dtypes):
    for first, second in (dtypes, dtypes[::-1]):
        args = torch.ones(2, dtype=first), torch.zeros(2, dtype=second)
        with xploss.engine("portable"):
            assert_same([F.mse_loss(*args)], [PEER.mse_loss(*args)])


@pytest.mark.parametrize("name", CASES)
def test_deprecated_reductions_match_and_warn(name):
    legacy = "reduce" in inspect.signature(getattr(PEER, name)).parameters
    spellings = [{"size_average": False}, {"reduce": False}, {"reduce": True}] if legacy else []
    args, options = drawn(name, 1)
    for spelling in spellings:
        with xploss.engine("portable"):
            compare(name, args, options | spelling | {"reduction": "sum"})
            with pytest.warns(UserWarning, match="size_average and reduce") as caught:
                getattr(F, name)(*args, **options, **spelling)
        assert {warning.filename for warning in caught} == {__file__}
    with pytest.raises(ValueError, match=f"^{name}: reduction is 'avg'"):
        getattr(F, name)(*args, **options | {"reduction": "avg"})


def test_torchs_other_warnings_are_kept():
    x, y = torch.rand(3, 1, requires_grad=True), torch.rand(3)
    with xploss.engine("portable"):
        with pytest.warns(UserWarning, match="mse_loss: Using a target size"):
            compare("mse_loss", (x, y), {"reduction": "none"})
        with pytest.warns(UserWarning, match="elementwise_mean' is deprecated. Pass"):
            compare("l1_loss", (x, x + 1), {"reduction": "elementwise_mean"})
        with pytest.warns(UserWarning, match="kl_div: reduction='mean'"):
            F.kl_div(y, y)


@pytest.mark.parametrize("engine", ["portable", "fused"])
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.exhaustive)]
)
def test_binary_cross_entropy_clips_as_torch_documents(engine, dtype):
    edges = torch.tensor([0.0, 1e-44, 1e-40, 1e-20, 1e-11, 0.5, 1.0], dtype=dtype)
    p, y = torch.cartesian_prod(edges, torch.tensor([0.0, 0.25, 1.0], dtype=dtype)).T.contiguous()
    with xploss.engine(engine):
        found = outcome(F.binary_cross_entropy, (p.requires_grad_(), y), {"reduction": "none"})
    expected = outcome(PEER.binary_cross_entropy, (p, y), {"reduction": "none"})
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-6)
    assert found[0].max() == 100


def test_a_ranking_model_that_starts_from_zeros_gets_torchs_gradient():
    scores = [torch.zeros(3, requires_grad=True) for _ in range(2)]
    with xploss.engine("portable"):
        compare("margin_ranking_loss", (*scores, torch.tensor([1.0, -1.0, 0.0])), {})


def test_one_row_takes_a_label_of_shape_one():
    with xploss.engine("portable"):
        for name in ("cross_entropy", "nll_loss"):
            args = torch.tensor([1.0, 2.0]), torch.tensor([1])
            assert_same(*([getattr(source, name)(*args, reduction="none")] for source in (F, PEER)))


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_a_large_linear_loss_runs_in_chunks(reduction):
    torch.manual_seed(0)
    args = torch.randn(300, 4).requires_grad_(), torch.randn(1000, 4).requires_grad_()
    args += (torch.randint(1000, (300,)).index_fill(0, torch.tensor(7), -100),)
    options = {
        "linear_bias": torch.randn(1000).requires_grad_(),
        "weight": torch.rand(1000),
        "reduction": reduction,
        "options": torch.nn.LinearCrossEntropyOptions(batch_chunk_size=128),
    }
    with xploss.engine("portable"):
        routes = xploss.explain(F.linear_cross_entropy, *args, **options).routes
        found = outcome(F.linear_cross_entropy, args, options)
    assert routes[0].function == "linear_cross_entropy"
    assert_same(found, outcome(PEER.linear_cross_entropy, args, options | {"options": None}))


@pytest.mark.parametrize("rows", [(), (1,), (40,)])
def test_the_adaptive_softmax_matches(rows):
    torch.manual_seed(0)
    ours, theirs = (
        source.AdaptiveLogSoftmaxWithLoss(16, 20, [4, 10], 2.0, True) for source in (nn, torch.nn)
    )
    ours.load_state_dict(theirs.state_dict())
    x, y = torch.randn(*rows, 16, requires_grad=True), torch.randint(20, rows)

    def results(module):
        output, loss = module(x, y)
        inputs = x, *module.parameters()
        return output, loss, *torch.autograd.grad(loss, inputs, materialize_grads=True)

    with xploss.engine("portable"):
        assert_same(results(ours), results(theirs))
        if rows == (40,):
            compiled = torch.compile(ours, fullgraph=True, backend="eager")
            assert_same(results(compiled), results(theirs))
        with pytest.raises(ValueError, match=r"WithLoss: target.* is 20, .* below n_classes"):
            ours(x, torch.full_like(y, 20))


@pytest.mark.parametrize("name", sampled(CASES, CASES.keys() - {"ctc_loss"}))
@pytest.mark.parametrize("seed", sampled([0, 1, 2], [0]))
def test_modules_compile_into_one_graph(name, seed):
    ours, theirs, args = modules(name, seed)
    backend = "aot_eager" if seed else "eager"
    compiled = torch.compile(ours, fullgraph=True, backend=backend, dynamic=False)
    assert_same(outcome(compiled, args, {}), outcome(theirs, args, {}))


@pytest.mark.exhaustive
def test_a_compiled_step_takes_new_batch_sizes_under_autocast():
    def step(source, x, y, weight):
        return source.cross_entropy(source.relu(x), y, weight) + source.huber_loss(x, y, weight=y)

    compiled = torch.compile(step, fullgraph=True, backend="aot_eager", dynamic=True)
    torch.manual_seed(0)
    for rows in (4, 7):
        args = torch.randn(rows, 3).bfloat16(), torch.rand(rows, 3), torch.rand(3)
        with torch.autocast("cpu"):
            assert_same([compiled(F, *args)], [step(PEER, *args)])


@pytest.mark.exhaustive
def test_inductor_runs_a_large_loss_that_only_torch_has():
    torch.manual_seed(0)
    args = torch.rand(1 << 16, requires_grad=True), torch.rand(1 << 16)
    compiled = torch.compile(nn.BCELoss(reduction="sum"), fullgraph=True, dynamic=False)
    assert_same(outcome(compiled, args, {}), outcome(torch.nn.BCELoss(reduction="sum"), args, {}))


def test_a_segmentation_net_trains_as_with_torchs_loss():
    def history(nn):
        torch.manual_seed(0)
        images = torch.randn(8, 3, 12, 12)
        masks = images.argmax(1)
        masks[:, 0] = 255
        net = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 1))
        criterion = nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 0.5]), ignore_index=255)
        optimizer, losses = torch.optim.SGD(net.parameters(), 0.3, momentum=0.9), []
        for _ in range(30):
            optimizer.zero_grad()
            loss = criterion(net(images), masks)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return torch.tensor(losses), xploss.explain(criterion, net(images), masks).path

    (ours, path), (theirs, _) = history(nn), history(torch.nn)
    assert path == "numba"
    assert ours[-1] < ours[0] / 4
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=0)
