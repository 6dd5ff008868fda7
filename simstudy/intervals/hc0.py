"""White's sandwich, which holds under unequal noise."""

from dataclasses import dataclass, replace
from typing import ClassVar

from simstudy.intervals.method import VarianceMethod
from simstudy.numerics.fits import VarianceRule


@dataclass(frozen=True, kw_only=True)
class HC0(VarianceMethod):
    """Σ aᵢ(x)² rᵢ², where a(x) holds the prediction's weights on y and r the residuals."""

    title: ClassVar[str] = "HC0"
    leverage_power: ClassVar[float] = 0.0

    def rule(self, sigma: float) -> VarianceRule:
        return replace(super().rule(sigma), leverage_power=self.leverage_power)
