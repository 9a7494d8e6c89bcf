"""The statistics of a row of logits, from which every softmax loss is a scalar formula."""

from xploss._core.call import Axes
from xploss._core.maths import clip, times
from xploss._core.types import Namespace, Value
from xploss._patterns.classes import ClassTarget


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

    def __init__(self, xp: Namespace, row: Axes, logits: Value, target: ClassTarget) -> None:
        self.xp, self.row, self.target, self.lead = xp, row, target, target.lead()
        # A finite shift lets an infinite logit stand for certainty.
        top = clip(xp, row.max(logits), -xp.largest, xp.largest)
        self.shifted = logits - top
        rest = row.sum(xp.exp(xp.where(self.lead, -xp.inf, self.shifted)))
        picked = target.at_lead(logits, -xp.inf) - top

        # When the lead is on top, measure the rest against it: log1p keeps a tiny loss, and
        # the lead's slope comes out as -rest / (1 + rest), not as a difference of two 1s.
        on_top = picked >= 0
        ahead, behind = xp.where(on_top, picked, 0.0), xp.where(on_top, 0.0, picked)
        excess = xp.log1p(rest * xp.exp(-ahead) + (xp.exp(behind) - 1.0))
        self.log_mass, self.lead_loss = excess + ahead, excess - behind

    def cross_entropy(self) -> Value:
        xp, row, target = self.xp, self.row, self.target
        if target.is_one_hot and target.class_weight is None:
            return self.lead_loss
        loss = times(xp, target.lead_weight(), self.lead_loss)
        if target.is_one_hot:
            return loss
        others = xp.where(self.lead, 0.0, target.weighted(target.probabilities()))
        spread = times(xp, row.sum(others), self.log_mass)
        return loss + (spread - row.sum(times(xp, others, self.shifted)))
