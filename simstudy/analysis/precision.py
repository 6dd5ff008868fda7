"""Whether an MCSE can be believed yet, for a run that stops once it is small enough."""

import math

from simstudy.analysis.estimates import Estimate
from simstudy.analysis.rows import SummaryRow

_FEWEST_WITNESSES = 5


def known_error(kind: str, row: SummaryRow, name: str, estimate: Estimate, is_boolean: bool) -> float:
    """The MCSE of a row's measure; infinite while too few replicates have shown its spread.

    A share is bounded, so whatever has been seen, two replicates more could move it only so far. But an extra number
    that has always been 0, and not False, need not be a share: it may be a loss, of any size, that has yet to happen.
    """
    is_extra = name in row.lacking
    if estimate.resolution and (estimate.mcse or is_boolean or not is_extra):
        return max(estimate.mcse, 2 * estimate.resolution)
    if len(estimate.influence):
        return estimate.mcse if estimate.witnesses >= _FEWEST_WITNESSES else math.inf
    # Only a regression study knows that nothing is random. Elsewhere only the reference method's `relprec` is exact.
    return estimate.mcse if kind == "regression" or (name == "relprec" and not is_extra) else math.inf
