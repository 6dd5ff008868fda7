"""The sandwich with a correction for degrees of freedom."""

from dataclasses import dataclass, replace
from typing import ClassVar

from simstudy.intervals.hc0 import HC0
from simstudy.intervals.method import Answer, Problem
from simstudy.models.model import Batch
from simstudy.numerics.fits import Fits


@dataclass(frozen=True, kw_only=True)
class HC1(HC0):
    """n/df · Σ aᵢ(x)² rᵢ²."""

    title: ClassVar[str] = "HC1"

    def intervals(self, problem: Problem, batch: Batch, fits: Fits) -> Answer:
        return super().intervals(problem, batch, replace(fits, multiplier=fits.multiplier * batch.observed / fits.df))
