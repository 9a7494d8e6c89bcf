"""The races in each suite."""

from collections.abc import Collection, Iterable, Iterator

from benchmarks.inputs import NAMES, has_rows
from benchmarks.peers import peers_of
from benchmarks.plan import LINEAR, Lane, Race, Scratch, Target, Work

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
    yield Race(Work("cauchy", (2**24,)), "large", (Lane("torch", _TRAINING, Target("ahead", 2.0)),))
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
    """Every loss and score with its defaults, on large inputs that are no power of two."""
    ahead = Target("ahead", 2.0)
    lanes = (Lane("numpy", _TRAINING, ahead), Lane("torch", (*_TRAINING, "liger"), ahead))
    lanes += (Lane("jax-jit", ("jax-jit",)),)
    rows, columns = (10007, 1001) if device == "cpu" else (10007, 10001)
    for loss in NAMES:
        shape = (rows, columns) if has_rows(loss) else (rows * columns,)
        if loss == "multilabel_margin":  # torch.compile forms every pair of classes
            shape = (rows, 101)
        work = Work(loss, shape, soft=peers_of(loss).targets[0] == "soft")
        yield Race(work, "large", lanes)
        if peers_of(loss).sklearn:
            yield Race(
                work._replace(gradient=False), "large", (Lane("numpy", ("sklearn",), ahead),)
            )


def growth(device: str) -> Iterator[Race]:
    """One loss of each pattern at its usual size and at ten times that."""
    lanes = (Lane("numpy", ()), Lane("torch", ()), Lane("jax-jit", ()))
    for loss in ("huber", _SOFTMAX, "cosine_distance", "r2"):
        for rows in (10007, 100070):
            shape = (rows, 1001) if has_rows(loss) else (rows * 1001,)
            yield Race(Work(loss, shape), "large", lanes)


_JAX_LINEAR = Lane("jax-jit", ("jax-jit",), Target("behind", 1.05), (Scratch(0.2, "peer"),))


def _cpu_language() -> Iterator[Race]:
    work, rivals = Work(LINEAR, (4096, 256, 32000)), ("torch", "torch-chunked")
    for ignored, factor, traced in ((0.0, 1.0, (_JAX_LINEAR,)), (0.5, 2.0, ())):
        target, memory = Target("ahead", factor), (Scratch(0.25, "logits"),)
        eager = (Lane(name, rivals, target, memory) for name in ("numpy", "torch"))
        yield Race(work._replace(ignored=ignored), "large", (*eager, *traced))
    lanes = (Lane("numpy", _TRAINING), Lane("torch", _TRAINING), Lane("jax-jit", ("jax-jit",)))
    for work in (
        Work(_SOFTMAX, (2**23, 2)),
        Work(_SOFTMAX, (1024, 50257)),
        Work(_SOFTMAX, (16, 21, 256, 256), class_axis=1),
    ):
        yield Race(work, "large", lanes)


def _cuda_language() -> Iterator[Race]:
    rivals = ("torch", "torch-compiled", "liger")
    for rows, classes in ((16384, 32000), (8192, 50257), (8192, 128256), (4096, 262144)):
        floor = Target("floor", 1.25 if classes % 2 else 1.12)
        lanes = (
            Lane("torch", rivals[1:], floor, (Target("ahead", 1.8),)),
            Lane("jax-jit", ("jax-jit",), Target("ahead", 2.5)),
        )
        yield Race(Work(_SOFTMAX, (rows, classes), "bfloat16"), "large", lanes)
    work, memory = Work(LINEAR, (16384, 2048, 128256), "bfloat16"), (Scratch(1.5, "GiB"),)
    yield Race(work, "large", (Lane("torch", rivals, Target("floor", 1.1), memory), _JAX_LINEAR))
    half = Lane("torch", rivals, Target("ahead", 1.8), memory)
    yield Race(work._replace(ignored=0.5), "large", (half,))


def language(device: str) -> Iterator[Race]:
    """The targets for language models: wide softmax, and cross-entropy without the logits."""
    return _cpu_language() if device == "cpu" else _cuda_language()


SUITES = {"targets": targets, "language": language, "registry": registry, "growth": growth}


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
