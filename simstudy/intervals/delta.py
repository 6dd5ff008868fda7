"""The delta method."""

from dataclasses import dataclass, replace
from typing import ClassVar

from simstudy.errors import one_of
from simstudy.intervals.method import Question, VarianceMethod
from simstudy.numerics.fits import VarianceRule


@dataclass(frozen=True, kw_only=True)
class Delta(VarianceMethod):
    """s²‖a(x)‖². `scale` is "unbiased" (RSS/df, t quantiles), "mle" (RSS/n, eq. 8b) or "known" (sigma²)."""

    scale: str = "unbiased"
    title: ClassVar[str] = "the delta method"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("method.scale", self.scale, ["unbiased", "mle", "known"])

    def check(self, question: Question) -> None:
        """As the default it lets an estimator be scored on its errors alone, unless intervals are asked for."""
        if question.is_prediction:
            super().check(question)

    def rule(self, sigma: float) -> VarianceRule:
        return replace(super().rule(sigma), scale=self.scale, sigma=sigma)
