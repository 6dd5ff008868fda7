"""The audit's report page, with its figure and tables as files."""

from pathlib import Path
from typing import TYPE_CHECKING

from simstudy.audit import wording
from simstudy.errors import InputError
from simstudy.fit.wording import fit_facts
from simstudy.report.html import render
from simstudy.report.style import encode
from simstudy.report.tables import formatted, to_csv
from simstudy.store.writing import write_atomically

if TYPE_CHECKING:
    from simstudy.audit.result import Audit


def check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; give a folder for the report.")
    if (folder / "manifests").is_dir():
        raise InputError(f"{folder} holds a study, whose report this would replace; give another folder.")


def write_report(audit: "Audit", folder: Path) -> Path:
    check_folder(folder)
    figure, summary = audit.plot(), audit.summary()
    png = encode(figure, "png")
    page = render(
        Path(__file__).with_name("audit.html"),
        title=f"Audit of {audit.fit.title}",
        audit=audit,
        facts=[fit_facts(audit.fit), *audit.fit.notes, wording.audit_facts(audit)],
        verdicts=summary["verdict"].value_counts().to_dict(),
        png=png,
        summary=wording.audit_cells(audit),
        curve=formatted(audit.curve().round({"multiplier": 3})),
        checks=formatted(audit.checks()),
    )
    files = {
        "summary.csv": to_csv(summary).encode(),
        "pointwise.csv": to_csv(audit.pointwise()).encode(),
        "figures/audit.png": png,
        "figures/audit.pdf": encode(figure, "pdf"),
        "report.html": page.encode(),
    }
    for name, content in files.items():
        write_atomically(folder / name, content)
    return folder / "report.html"
