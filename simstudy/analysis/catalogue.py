"""The cells that a store's manifests list, in order, with the labels that tell them apart."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simstudy.engine.manifest import Manifest

Listed = Mapping[str, Any]  # a cell, as a manifest lists it

# A regression cell lists these settings only where they differ, so that it is the cell that it was before they existed.
DEFAULTS = {"level": 0.95, "interval": "confidence", "parameters": "auto", "derive": None}


@dataclass(frozen=True)
class Entry:
    """One cell, or several that differ only in their seed. It has a key for each seed and named method."""

    labels: dict[str, Any]  # the columns that tell it from the others
    settings: Mapping[str, Any]
    keys: tuple[str, ...]
    seed_positions: tuple[int, ...]  # of each key
    methods: tuple[str | None, ...]  # of each key


def catalogue(manifests: Sequence[Manifest], pooled: bool = False) -> list[Entry]:
    """The distinct cells of some manifests; if `pooled`, with all the seeds of a cell in one entry."""
    cells = _distinct_cells(manifests)
    names = _label_names(cells)
    labelled = _in_order([({name: _level(cell, name) for name in names}, cell) for cell in cells])
    seeds = sorted({labels["seed"] for labels, _ in labelled})
    seed_position = {seed: position for position, seed in enumerate(seeds)}
    groups = defaultdict(list)
    for labels, cell in labelled:
        groups[cell["name"], None if pooled else labels["seed"], labels.get("case")].append((labels, cell))
    entries = []
    for group in groups.values():
        keys = tuple(cell["key"] for _, cell in group)
        positions = tuple(seed_position[labels["seed"]] for labels, _ in group)
        methods = tuple(cell.get("method") for _, cell in group)
        labels, cell = group[0]
        if pooled:
            del labels["seed"]
        entries.append(Entry(labels, cell["settings"], keys, positions, methods))
    return entries


def _distinct_cells(manifests: Sequence[Manifest]) -> list[Listed]:
    """The largest run comes first, so that its order is the table's. Two cases may share a key."""
    cells: dict[tuple[str, Any], Listed] = {}
    for manifest in sorted(manifests, key=lambda manifest: -len(manifest["cells"])):
        unstated = DEFAULTS if manifest["kind"] == "regression" else {}
        for cell in manifest["cells"]:
            settings = cell["settings"] | {name: unstated[name] for name in unstated if name not in cell["settings"]}
            cells.setdefault((cell["key"], cell["factors"].get("case")), {**cell, "settings": settings})
    return list(cells.values())


def _label_names(cells: Sequence[Listed]) -> list[str]:
    """The factors, and any other setting that differs between the cells that have it."""
    names = dict.fromkeys(name for cell in cells for name in cell["factors"])
    first: dict[str, Any] = {}
    for cell in cells:
        for name, value in cell["settings"].items():
            if first.setdefault(name, value) != value:
                names[name] = None
    return sorted(names, key=lambda name: (name != "case", name == "seed"))


def _level(cell: Listed, name: str) -> Any:
    value = cell["factors"].get(name, cell["settings"].get(name))
    return float(value) if value in ("inf", "-inf") else value  # JSON has no number for it


def _in_order(labelled: list[tuple[dict[str, Any], Listed]]) -> list[tuple[dict[str, Any], Listed]]:
    """Numbers sort by size, and text keeps the study's own order."""
    texts: dict[str, dict[Any, int]] = defaultdict(dict)

    def position(name: str, value: Any) -> tuple[int, float]:
        if isinstance(value, int | float):
            return 0, value
        return 1, texts[name].setdefault(value, len(texts[name]))

    return sorted(labelled, key=lambda pair: [position(name, value) for name, value in pair[0].items()])


def describe_labels(labels: Mapping[str, Any], among: Sequence[Mapping[str, Any]]) -> str:
    """A row in words, by the labels that tell it from the others of its case."""
    same_case = [other for other in among if other.get("case") == labels.get("case")]
    words = []
    for name, value in labels.items():
        if value is not None and (name == "case" or any(other.get(name) != value for other in same_case)):
            words.append(f"{name}={value}")
    return ", ".join(words) or "the only cell"
