"""The shapes that a loss or score can take. A pattern turns a formula into a definition."""

from xploss._patterns.classes import Classes, ClassTarget, Labels
from xploss._patterns.elementwise import Elementwise, Levels
from xploss._patterns.loss import Loss
from xploss._patterns.rows import ClassRows, Lists, Rows
from xploss._patterns.score import (
    ClassScore,
    Columns,
    LabelScore,
    Pooled,
    Score,
    VarianceColumns,
    Weighted,
)
from xploss._patterns.softmax import Softmax

__all__ = [
    "ClassRows",
    "ClassScore",
    "ClassTarget",
    "Classes",
    "Columns",
    "Elementwise",
    "LabelScore",
    "Labels",
    "Levels",
    "Lists",
    "Loss",
    "Pooled",
    "Rows",
    "Score",
    "Softmax",
    "VarianceColumns",
    "Weighted",
]
