"""The sandwich with leave-one-out residuals."""

from dataclasses import dataclass
from typing import ClassVar

from simstudy.intervals.hc0 import HC0


@dataclass(frozen=True, kw_only=True)
class HC3(HC0):
    """Σ aᵢ(x)² rᵢ²/(1 - hᵢ)², with h the leverage."""

    title: ClassVar[str] = "HC3"
    leverage_power: ClassVar[float] = 1.0
