"""`Audit`: the findings, in words, as a figure and as a page."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from simstudy.audit import wording
from simstudy.audit.findings import Findings
from simstudy.errors import InputError
from simstudy.fit.result import fit_facts
from simstudy.report.tables import formatted, to_csv
from simstudy.store.writing import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Audit(Findings):
    """What `Fit.audit` returns. Printing it says in words what to trust.

    Examples
    --------
    >>> import simstudy as ss
    >>> audit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]}).audit(500, progress=False)
    >>> audit.reps, audit.n_failed, audit.noise
    (500, 0, 'normal noise')
    """

    def __repr__(self) -> str:
        return wording.audit_text(self)

    @property
    def advice(self) -> list[str]:
        """What to trust, a sentence or two at a time."""
        return wording.advice(self)

    def plot(self) -> "Figure":
        """The data, the fit, its bands, and the coverage along x.

        Examples
        --------
        >>> import simstudy as ss
        >>> audit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]}).audit(progress=False)
        >>> len(audit.plot().axes)
        3
        """
        from simstudy.audit.figure import draw

        return draw(self)

    def report(self, folder: str | os.PathLike[str]) -> Path:
        """Write a page, with its figure as PDF and PNG and its tables as CSV.

        Parameters
        ----------
        folder
            Where they go. It must not hold a study.

        Returns
        -------
        Path
            That of the page.

        Examples
        --------
        >>> import tempfile
        >>> import simstudy as ss
        >>> audit = ss.fit("y ~ a + b*x", {"x": [0, 1, 2, 3], "y": [1, 3, 4, 8]}).audit(progress=False)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     audit.report(folder).name
        'report.html'
        """
        from simstudy.report.html import render
        from simstudy.report.style import encode

        folder = Path(folder)
        check_folder(folder)
        figure, summary = self.plot(), self.summary()
        png = encode(figure, "png")
        page = render(
            Path(__file__).with_name("audit.html"),
            title=f"Audit of {self.fit.title}",
            audit=self,
            facts=[fit_facts(self.fit), *self.fit.notes, wording.audit_facts(self)],
            verdicts=summary["verdict"].value_counts().to_dict(),
            png=png,
            summary=wording.audit_cells(self),
            profiles=wording.profile_cells(self) if self.profile.limits else None,
            curve=formatted(self.curve().round({"multiplier": 3})),
            checks=formatted(self.checks()),
        )
        files = {
            "summary.csv": to_csv(summary).encode(),
            "pointwise.csv": to_csv(self.pointwise()).encode(),
            "figures/audit.png": png,
            "figures/audit.pdf": encode(figure, "pdf"),
            "report.html": page.encode(),
        }
        for name, content in files.items():
            write_atomically(folder / name, content)
        return folder / "report.html"


def check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give a folder for the report.")
    if (folder / "manifests").is_dir():
        raise InputError(f"{folder} holds a study, whose report this would replace; give another folder.")
