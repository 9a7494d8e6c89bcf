"""The statistics of a row of logits, from which every softmax loss is a scalar formula."""

from collections.abc import Callable

from xploss._core.call import Axes
from xploss._core.maths import clip, times
from xploss._core.types import Namespace, Value
from xploss._patterns.classes import ClassTarget


def tempered(
    xp: Namespace, row: Axes, logits: Value, softcap: Value | None, temperature: Value | None
) -> tuple[Value, Value]:
    """The logits after the cap and the temperature, and a finite shift near their largest."""

    def transform(x: Value) -> Value:
        x = x if softcap is None else softcap * xp.tanh(x * (1.0 / softcap))
        return x if temperature is None else x * (1.0 / temperature)

    # The transform keeps the order. A finite shift lets an infinite logit stand for certainty.
    top = xp.detach(transform(row.max(logits)))
    return transform(logits), clip(xp, top, -xp.largest, xp.largest)


class Softmax:
    """A row of logits, summarised against its target.

    Attributes
    ----------
    shifted
        The logits, less the largest.
    log_mass
        ``log(sum(exp(shifted)))``, so that a class's log-probability is ``shifted - log_mass``.
    lead_loss
        Minus the log-probability of the target's lead class.
    """

    def __init__(
        self,
        xp: Namespace,
        row: Axes,
        logits: Value,
        target: ClassTarget,
        softcap: Value | None = None,
        temperature: Value | None = None,
    ) -> None:
        self.xp, self.row, self.target, self.lead = xp, row, target, target.lead()
        logits, self.top = tempered(xp, row, logits, softcap, temperature)
        self.shifted = logits - self.top
        self.masses = xp.exp(xp.where(self.lead, -xp.inf, self.shifted))
        rest = row.sum(self.masses)
        self.picked = picked = target.at_lead(logits, -xp.inf) - self.top

        # When the lead is on top, measure the rest against it: log1p keeps a tiny loss, and
        # the lead's slope comes out as -rest / (1 + rest), not as a difference of two 1s.
        on_top = picked >= 0
        ahead, behind = xp.where(on_top, picked, 0.0), xp.where(on_top, 0.0, picked)
        excess = xp.log1p(rest * xp.exp(-ahead) + (xp.exp(behind) - 1.0))
        self.log_mass, self.lead_loss = excess + ahead, excess - behind

    def _other_weights(self) -> Value:
        return self.xp.where(self.lead, 0.0, self.target.weighted(self.target.probabilities()))

    def log_normaliser(self) -> Value:
        """``log(sum(exp(logits)))``."""
        return self.top + self.log_mass

    def entropy(self) -> Value:
        xp, picked = self.xp, self.picked
        others = self.row.sum(times(xp, self.masses, self.shifted))
        return self.log_mass - (others + times(xp, xp.exp(picked), picked)) * xp.exp(-self.log_mass)

    def expected(self, cost: Callable[[Value], Value]) -> Value:
        """The sum over the classes of their weight in the target, times ``cost(-log(p))``."""
        xp, target = self.xp, self.target

        def term(weight: Value, surprise: Value) -> Value:
            return weight * cost(xp.where((weight == 0) & xp.isinf(surprise), 0.0, surprise))

        if target.is_one_hot and target.class_weight is None:
            return cost(self.lead_loss)
        loss = term(target.lead_weight(), self.lead_loss)
        if target.is_one_hot:
            return loss
        surprises = xp.where(self.lead, 0.0, self.log_mass - self.shifted)
        return loss + self.row.sum(term(self._other_weights(), surprises))

    def cross_entropy(self) -> Value:
        xp, row, target = self.xp, self.row, self.target
        if target.is_one_hot:
            return self.expected(lambda surprise: surprise)
        # The cost is linear, so these sums need not wait for `log_mass`.
        loss = times(xp, target.lead_weight(), self.lead_loss)
        others = self._other_weights()
        spread = times(xp, row.sum(others), self.log_mass)
        return loss + (spread - row.sum(times(xp, others, self.shifted)))
