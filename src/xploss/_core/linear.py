"""What a linear loss asks of a backend: a loss on logits that it computes chunk by chunk."""

from typing import Any, NamedTuple

from xploss._core.call import Definition, Values

HEADS = {
    "prediction": ("hidden", "projection", "bias"),
    "target": ("teacher_hidden", "teacher_projection", "teacher_bias"),
}
"""The operands behind each argument of the row loss that is a matrix of logits."""
HEAD_OPERANDS = tuple(name for head in HEADS.values() for name in head)
PER_TOKEN = ("hidden", "teacher_hidden", "target", "position", "mask", "weight")
"""Operands whose first axis runs over the tokens. The others are shared by all chunks: numbers,
and arrays with a value for each class."""

_BUDGETS = {"cpu": 64 << 20, "gpu": 768 << 20}


class RowLoss(NamedTuple):
    """The function of one chunk's logits."""

    definition: Definition
    factors: tuple[str, ...] = ("weight",)
    """It has one output for each of these keywords, and returns their sum scaled by them."""
    predicts: bool = False
    """Whether each token's likeliest class is a further output."""
    exact: bool = False
    """Whether products keep their operands' precision, under autocast and JAX's default too."""


ROW_LOSSES: dict[str, RowLoss] = {}
"""By the name of the linear function, which is how ``torch.compile`` refers to them."""


class Job(NamedTuple):
    """A linear loss on flat tokens. Dropped tokens' outputs are 0, and their class is -1."""

    name: str
    dtype: str
    """Of the outputs."""
    product: str
    """The dtype of the matrix products' operands, and of the logits."""
    total: bool
    """Whether the only output is the sum over tokens, weighted by "weight" if that is given."""
    budget: int | None
    cut: Any = None
    """If this device has only some of the classes, their `xploss._backends.shards.Cut`."""

    @property
    def row(self) -> RowLoss:
        return ROW_LOSSES[self.name]

    def chunk(self, operands: Values, tokens: int, logit_bytes: int, on_cpu: bool) -> int:
        """Tokens in a chunk: as equal as can be, and within the budget if one token is."""
        budget = self.budget or _BUDGETS["cpu" if on_cpu else "gpu"]
        # Devices that share a row exchange its totals, so they must cut the same chunks.
        classes = max(1, operands["projection"].shape[0]) if self.cut is None else self.cut.length
        limit = max(1, budget // (classes * logit_bytes * len(heads(operands))))
        step = 128 if limit >= 1024 else 8 if limit >= 64 else 1  # matrix units work in tiles
        chunks = max(1, -(-tokens // (limit // step * step)))
        return max(1, min(tokens, -(-tokens // (chunks * step)) * step))


def heads(operands: Values) -> dict[str, tuple[str, str, str]]:
    return {role: names for role, names in HEADS.items() if names[0] in operands}


def row_arguments(operands: Values, logits: Values) -> Values:
    """The row loss's arguments, given the operands of one chunk and its logits."""
    rest = {name: x for name, x in operands.items() if name not in HEAD_OPERANDS}
    return {**logits, **rest}
