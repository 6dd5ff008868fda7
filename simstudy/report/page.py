"""report.html, and its figures as files."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from simstudy.analysis.catalogue import catalogue
from simstudy.analysis.cells import replicate_count
from simstudy.report import factors
from simstudy.report.figures import standard_figures
from simstudy.report.html import TEMPLATES, render
from simstudy.report.source import Source
from simstudy.report.style import encode, freeze
from simstudy.report.tables import formatted, plain, quiet_columns
from simstudy.store.writing import write_atomically

_MOST_ROWS, _MOST_REASONS, _MOST_RUNS, _MOST_LEVELS = 500, 50, 10, 20
_LEDGER = ".written.json"  # the files in figures/ that are ours to replace


@dataclass(frozen=True)
class _Picture:
    stem: str
    title: str
    caption: str
    png: bytes


@dataclass(frozen=True)
class _Excerpt:
    """The first of a table's `rows` as text, and in words the factors that are the same in all of them."""

    table: pd.DataFrame
    rows: int
    constants: str


@dataclass(frozen=True)
class _Tally:
    """Failures or warnings: how many, for how many reasons, and a table of the commonest."""

    total: int
    kinds: int
    table: pd.DataFrame


def write_report(results: Source, folder: Path) -> Path:
    summary, manifests = results.summary(), results.store.manifests
    origins = [manifest["origin"] for manifest in manifests if manifest["origin"]]
    experiments = dict.fromkeys(origin["experiment"] for origin in origins if origin.get("experiment"))
    has_failures = summary["n_failed"].any()
    has_warnings = "n_warned" not in summary or summary["n_warned"].any()
    distinct = {entry.keys: entry for entry in catalogue(manifests)}
    page = render(
        TEMPLATES / "report.html",
        title=", ".join(experiments) or ("Regression study" if results.kind == "regression" else "Simulation study"),
        descriptions=list(dict.fromkeys(origin["description"] for origin in origins if origin.get("description"))),
        cells=len(distinct),
        replicates=sum(replicate_count(results.store, entry) for entry in distinct.values()),
        seeds=summary["seed"].nunique(),
        verdicts=results.verdicts().to_dict("records") if results.claims else [],
        pictures=_save_figures(results, folder / "figures"),
        summary=_excerpt(summary),
        parameters=_excerpt(results.parameters()) if results.has_parameters else None,
        failures=_tally(results.failures(tally=True)) if has_failures else None,
        warnings=_tally(results.warnings(tally=True)) if has_warnings else None,
        stopped=results.stopped,
        notes=results.notes,
        runs=_runs(manifests),
        most_runs=_MOST_RUNS,
        settings=_settings(manifests),
    )
    write_atomically(folder / "report.html", page.encode(errors="replace"))
    return folder / "report.html"


def _save_figures(results: Source, folder: Path) -> list[_Picture]:
    """Write each figure as PNG and PDF."""
    pictures: list[_Picture] = []
    for name, caption, figure in standard_figures(results):
        stem = re.sub(r"[^a-z0-9]+", "_", name.lower())[:60].strip("_") or "measure"
        if any(stem == picture.stem for picture in pictures):
            stem += f"_{len(pictures)}"
        freeze(figure)
        png = encode(figure, "png")
        write_atomically(folder / f"{stem}.png", png)
        write_atomically(folder / f"{stem}.pdf", encode(figure, "pdf"))
        pictures.append(_Picture(stem, figure.get_suptitle(), caption, png))
    _remove_stale(folder, [f"{picture.stem}.{kind}" for picture in pictures for kind in ("png", "pdf")])
    return pictures


def _remove_stale(folder: Path, written: list[str]) -> None:
    """Remove the files that an earlier report wrote and this one has not."""
    try:
        earlier = json.loads((folder / _LEDGER).read_bytes())
    except (FileNotFoundError, ValueError):
        earlier = []
    for path in folder.glob("*"):
        if path.name in earlier and path.name not in written:
            path.unlink(missing_ok=True)
    if written or earlier:
        write_atomically(folder / _LEDGER, json.dumps(written).encode())


def _excerpt(summary: pd.DataFrame) -> _Excerpt:
    """A lone row keeps its factors."""
    constant = [name for name in factors.names_in(summary) if factors.level_count(summary, name) == 1 < len(summary)]
    texts = {name: plain(summary[name].tolist()[0], 12) for name in constant}
    table = formatted(summary.head(_MOST_ROWS).drop(columns=[*constant, *quiet_columns(summary)]))
    return _Excerpt(table, len(summary), ", ".join(f"{name}={text}" for name, text in texts.items() if text))


def _tally(counts: pd.DataFrame) -> _Tally | None:
    return _Tally(counts["count"].sum(), len(counts), formatted(counts.head(_MOST_REASONS))) if len(counts) else None


def _runs(manifests: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The invocations in order. A command that was repeated, as to resume it, is listed once."""
    distinct = {}
    for manifest in manifests:
        command = manifest["origin"]["command"] if manifest["origin"] else manifest["started"]
        distinct[command, str(manifest["versions"])] = manifest
    return list(distinct.values())


def _settings(manifests: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Every resolved setting, defaults included, with the values that it takes."""
    levels: dict[str, dict[Any, None]] = defaultdict(dict)
    for cell in (cell for manifest in manifests for cell in manifest["cells"]):
        for name, value in {**cell["settings"], "seed": cell["factors"]["seed"]}.items():
            if value is not None:
                levels[name][value] = None
    return pd.DataFrame({"setting": list(levels), "values": [_listed(list(values)) for values in levels.values()]})


def _listed(values: Sequence[Any]) -> str:
    texts = [plain(value, 12) for value in values[:_MOST_LEVELS]]
    if len(values) > _MOST_LEVELS:
        texts.append(f"and {len(values) - _MOST_LEVELS:,} more")
    return "; ".join(texts)
