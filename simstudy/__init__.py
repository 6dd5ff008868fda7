"""Simulation studies that say, with Monte Carlo error, whether a claim holds.

Names load on first use, so that importing the package, in a worker or for `--help`, costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simstudy.errors import InputError, RunError
from simstudy.version import __version__

if TYPE_CHECKING:
    from simstudy.analysis.claims import Claim
    from simstudy.analysis.performance import performance
    from simstudy.api.replay import replay
    from simstudy.api.results import Results, load
    from simstudy.api.running import run
    from simstudy.audit.fitting import fit
    from simstudy.engine.study import Study
    from simstudy.regression.study import regression_study
    from simstudy.report.gallery import plot
    from simstudy.report.tables import export

_HOMES = {
    "Claim": "analysis.claims",
    "Results": "api.results",
    "Study": "engine.study",
    "export": "report.tables",
    "fit": "audit.fitting",
    "load": "api.results",
    "performance": "analysis.performance",
    "plot": "report.gallery",
    "regression_study": "regression.study",
    "replay": "api.replay",
    "run": "api.running",
}

__all__ = [
    "Claim",
    "InputError",
    "Results",
    "RunError",
    "Study",
    "__version__",
    "export",
    "fit",
    "load",
    "performance",
    "plot",
    "regression_study",
    "replay",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'simstudy' has no attribute {name!r}")
    return getattr(import_module(f"simstudy.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
