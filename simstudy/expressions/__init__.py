"""The one parser, for formulas, claims and row filters. User text is never given to `eval`."""

from simstudy.expressions.derivatives import gradient
from simstudy.expressions.parser import parse
from simstudy.expressions.tree import Node, evaluate, names, walk

__all__ = ["Node", "evaluate", "gradient", "names", "parse", "walk"]
