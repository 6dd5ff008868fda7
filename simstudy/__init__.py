"""Simulation studies that say, with Monte Carlo error, whether a claim holds.

Names load on first use, so that importing the package, in a worker or for `--help`, costs nothing.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from simstudy.errors import InputError, RunError
from simstudy.version import __version__

if TYPE_CHECKING:
    from simstudy.analysis.claims import Claim
    from simstudy.analysis.performance import performance
    from simstudy.api.replay import replay
    from simstudy.api.results import Results, load
    from simstudy.api.running import run
    from simstudy.audit.result import Audit
    from simstudy.engine.study import Study
    from simstudy.fit.procedure import fit
    from simstudy.fit.result import Fit
    from simstudy.regression.settings import regression_study
    from simstudy.report.figures import plot
    from simstudy.report.tables import export

_HOMES = {
    "Audit": "audit.result",
    "Claim": "analysis.claims",
    "Fit": "fit.result",
    "Results": "api.results",
    "Study": "engine.study",
    "export": "report.tables",
    "fit": "fit.procedure",
    "load": "api.results",
    "performance": "analysis.performance",
    "plot": "report.figures",
    "regression_study": "regression.settings",
    "replay": "api.replay",
    "run": "api.running",
}

__all__ = [
    "Audit",
    "Claim",
    "Fit",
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


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the folder fit/ would put it in the place of the function `fit`."""
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
