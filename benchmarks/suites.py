"""The races in each suite."""

from collections.abc import Collection, Iterable, Iterator

from benchmarks.inputs import has_rows
from benchmarks.peers import peers_of
from benchmarks.plan import Lane, Race, Target, Work
from xploss._core.registry import REGISTRY

_TRAINING = ("torch", "torch-compiled", "jax-jit")
_SIGMOID, _SOFTMAX = "sigmoid_cross_entropy", "softmax_cross_entropy"
_ELEMENTWISE = ("mse", "huber", _SIGMOID)


def _traced(device: str, loss: str) -> tuple[Lane, Lane]:
    ahead = device == "cuda" and loss in (_SIGMOID, _SOFTMAX)
    return (
        Lane("torch-compiled", ("torch-compiled",), Target("behind", 1.1)),
        Lane("jax-jit", ("jax-jit",), Target("ahead", 1.7) if ahead else Target("behind", 1.05)),
    )


def _cpu_targets() -> Iterator[Race]:
    works = [(Work(loss, (2**24,)), 3.0) for loss in _ELEMENTWISE]
    works += [(Work(_SOFTMAX, shape), 2.5) for shape in ((1024, 32000), (262144, 100))]
    for work, factor in works:
        eager = (Lane(name, _TRAINING, Target("ahead", factor)) for name in ("numpy", "torch"))
        yield Race(work, "large", (*eager, *_traced("cpu", work.loss)))
    for loss in ("mse", "r2"):
        lane = Lane("numpy", ("sklearn",), Target("ahead", 3.0))
        yield Race(Work(loss, (2**24,), gradient=False), "large", (lane,))


def _cuda_targets() -> Iterator[Race]:
    for loss in _ELEMENTWISE:
        single, half = (Lane("torch", _TRAINING, Target("floor", factor)) for factor in (1.1, 1.2))
        yield Race(Work(loss, (2**27,)), "large", (single, *_traced("cuda", loss)))
        yield Race(Work(loss, (2**27,), "bfloat16"), "large", (half,))
    yield Race(Work(_SOFTMAX, (16384, 32000)), "large", _traced("cuda", _SOFTMAX))


def targets(device: str) -> Iterator[Race]:
    """The project's speed targets."""
    yield from _cpu_targets() if device == "cpu" else _cuda_targets()
    lane = Lane("torch", ("torch",), Target("behind", 1.2))
    for work in (*(Work(loss, (1024,)) for loss in _ELEMENTWISE), Work(_SOFTMAX, (32, 32))):
        yield Race(work, "small", (lane,))


def registry(device: str) -> Iterator[Race]:
    """Every loss and score through every interface, at sizes that are not powers of two."""
    lanes = (
        Lane("numpy", _TRAINING),
        Lane("torch", ("torch", "torch-compiled", "liger")),
        Lane("torch-compiled", ("torch-compiled", "liger")),
        Lane("jax-jit", ("jax-jit",)),
    )
    values = (Lane("numpy", ("sklearn",)),)
    large = (5003, 2001) if device == "cpu" else (10007, 10001)
    for loss in REGISTRY:
        for size, (rows, columns) in (("small", (37, 27)), ("large", large)):
            work = Work(loss, (rows, columns) if has_rows(loss) else (rows * columns,))
            yield Race(work, size, lanes if device == "cpu" else lanes[1:])
            if device == "cpu" and peers_of(loss).sklearn:
                yield Race(work._replace(gradient=False), size, values)


SUITES = {"targets": targets, "registry": registry}


def narrowed(
    races: Iterable[Race],
    losses: Collection[str],
    sizes: Collection[str],
    interfaces: Collection[str],
    rivals: Collection[str],
) -> Iterator[Race]:
    """What is left of `races` after the filters."""
    for race in races:
        lanes = tuple(
            lane._replace(rivals=tuple(rival for rival in lane.rivals if rival in rivals))
            for lane in race.lanes
            if lane.interface in interfaces
        )
        if lanes and race.work.loss in losses and race.size in sizes:
            yield race._replace(lanes=lanes)


def shrunk(race: Race) -> Race:
    """The same race on inputs that are too small for its times to mean anything."""
    shape = tuple(min(n, 45 if race.size == "large" else 11) for n in race.work.shape)
    return race._replace(work=race.work._replace(shape=shape))
