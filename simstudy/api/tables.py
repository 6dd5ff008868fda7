"""Which summariser makes which table."""

from simstudy.analysis.regression import CurveSummariser
from simstudy.analysis.study import StudySummariser
from simstudy.analysis.summariser import Summariser


def summariser_of(kind: str) -> type[Summariser]:
    """What makes the `summary()` of this kind of study."""
    return CurveSummariser if kind == "regression" else StudySummariser
