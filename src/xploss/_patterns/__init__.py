"""The shapes that a loss or score can take. A pattern turns a formula into a definition."""

from xploss._patterns.classes import Classes, ClassTarget
from xploss._patterns.elementwise import Elementwise
from xploss._patterns.loss import Loss
from xploss._patterns.rows import Rows
from xploss._patterns.score import Columns, Pooled, Weighted
from xploss._patterns.softmax import Softmax

__all__ = [
    "ClassTarget",
    "Classes",
    "Columns",
    "Elementwise",
    "Loss",
    "Pooled",
    "Rows",
    "Softmax",
    "Weighted",
]
