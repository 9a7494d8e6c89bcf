"""A sample of everything that users might call, drawn from a seed.

Each function gets one small and one large race, each with its own size and variations.
"""

import math
import random
from collections.abc import Iterator

from benchmarks.contestants import offers
from benchmarks.inputs import NAMES, has_rows, is_loss
from benchmarks.peers import peers_of
from benchmarks.plan import LAYERS, Lane, Race, Target, Work

_EXPONENTS = {"small": (2, 6), "large": (6, 8)}
"""Of ten, for the number of elements."""
_SORTING = {"median_absolute_error", "d2_quantile", "multiclass_sparsemax", "multilabel_margin"}
"""Their peers take minutes on the largest inputs, so these stop at a thirtieth of that size."""
_PEERS_REFUSE = {
    "multilabel_margin": ("float16", "bfloat16"),
    "multiclass_sparsemax": ("float16", "bfloat16"),
}
_TARGET = Target("behind", 1.2)


def _shape(rng: random.Random, elements: float, wide: bool) -> tuple[int, ...]:
    """Odd sizes, which are no power of two."""
    if not wide:
        return (int(elements) | 1,)
    columns = int(math.exp(rng.uniform(math.log(3), math.log(min(elements / 8, 50_000))))) | 1
    return (int(elements / columns) | 1, columns)


def _work(rng: random.Random, loss: str, elements: float) -> Work:
    def sometimes(chance: float) -> bool:
        return rng.random() < chance

    peers, reduces = peers_of(loss), is_loss(loss)
    reduction = rng.choices(("mean", "sum", "none"), (4, 1, 1))[0] if reduces else "mean"
    along = reduces and not has_rows(loss) and reduction != "none" and sometimes(0.2)
    dtype = rng.choices(("float32", "float64", "bfloat16", "float16"), (6, 2, 1, 1))[0]
    if (dtype == "float16" and not reduces) or dtype in _PEERS_REFUSE.get(loss, ()):
        dtype = "float64"
    shape = _shape(rng, elements, along or has_rows(loss))
    if loss == "multilabel_margin":  # torch's time grows as the square of the classes
        shape = (max(shape), min(*shape, 101))
    gradient = sometimes(0.4 if peers.sklearn else 0.8)
    work = Work(
        loss,
        shape,
        dtype,
        gradient,
        # A long sum is above float16's range, and the gradient of a long mean is below it.
        reduction="none" if dtype == "float16" else reduction,
        axis=rng.choice((0, 1)) if along and dtype != "float16" else None,
        masked=reduces and sometimes(0.2),
        strided=sometimes(0.12),
        soft=rng.choice(peers.targets) == "soft",
    )
    weighs = reduces or (offers("sklearn", work) and loss != "max_error" and dtype != "bfloat16")
    return work._replace(weighted=weighs and sometimes(0.2))


def _lanes(rng: random.Random, work: Work, size: str) -> Iterator[Lane]:
    # Compiling takes most of a sweep's time, and pays on large inputs alone.
    compiled = rng.random() < (0.3 if size == "large" else 0.1)
    torch = ("torch", "torch-compiled") if compiled or size == "large" else ("torch",)
    jax = ("jax-jit",) if work.dtype != "float64" else ()
    lanes = {"torch": (*torch, "liger")}
    if work.dtype != "bfloat16":
        lanes["numpy"] = (*torch, *jax, "sklearn")
    if compiled:
        lanes["torch-compiled"] = ("torch-compiled",)
    if jax:
        lanes["jax-jit"] = jax
    if jax and rng.random() < 0.3:
        lanes["jax"] = ("jax",)
    for layer, (rival, core) in LAYERS.items():
        if core in lanes and offers(rival, work):
            lanes[layer] = (rival,)
    return (Lane(interface, rivals, _TARGET) for interface, rivals in lanes.items())


def races(seed: int) -> Iterator[Race]:
    rng = random.Random(seed)
    for size, (low, high) in _EXPONENTS.items():
        # One function in each slice of the range. Large ones thin out towards the top.
        for step, loss in enumerate(rng.sample(NAMES, len(NAMES))):
            position = (step + rng.random()) / len(NAMES)
            exponent = low + (high - low) * position ** (3 if size == "large" else 1)
            work = _work(rng, loss, min(10**exponent, 1e8 / 30 if loss in _SORTING else 1e8))
            yield Race(work, size, tuple(_lanes(rng, work, size)))
