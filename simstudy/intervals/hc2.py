"""The sandwich that is unbiased under equal noise."""

from dataclasses import dataclass
from typing import ClassVar

from simstudy.intervals.hc0 import HC0


@dataclass(frozen=True, kw_only=True)
class HC2(HC0):
    """Σ aᵢ(x)² rᵢ²/(1 - hᵢ), with h the leverage."""

    title: ClassVar[str] = "HC2"
    leverage_power: ClassVar[float] = 0.5
