"""Rerunning one replicate in the foreground."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from simstudy.analysis.catalogue import Entry, catalogue, describe_labels
from simstudy.api.tables import select
from simstudy.engine import blocks
from simstudy.engine.cells import Job
from simstudy.engine.manifest import make_plan
from simstudy.engine.study import Study
from simstudy.errors import InputError, whole
from simstudy.store.columns import concatenate


@dataclass(frozen=True)
class Replay:
    """A replicate's data, and its rows of `replicates()`; those are None if only the data were asked for."""

    data: Any
    rows: pd.DataFrame | None


def replay(study: Study, replicate: int, where: str | None = None, seed: int = 0, analyse: bool = True) -> Replay:
    """Rebuild one replicate, and analyse it in this process, so that a debugger stops in your own code.

    Parameters
    ----------
    study, replicate, seed
        As they were run; replicates count from 0.
    where
        A condition on the factors that selects one cell.
    analyse
        False gives just the data.

    Returns
    -------
    Replay
        Its `data`, and its `rows` of `Results.replicates`.

    Examples
    --------
    >>> import simstudy as ss
    >>> ss.replay(ss.regression_study(grid={"n": [50, 200]}), 7, where="n == 50").data["y"].shape
    (50,)
    """
    plan = make_plan(study.cells, [whole("seed", seed, least=0)])
    entry = one_entry(select(catalogue([{"kind": study.kind, "cells": plan.cells}]), where))
    return replay_jobs([plan.jobs[key] for key in entry.keys], replicate, analyse)


def one_entry(entries: Sequence[Entry]) -> Entry:
    if len({entry.keys for entry in entries}) > 1:
        labels = [entry.labels for entry in entries]
        raise InputError(
            f"{len(entries)} cells match; narrow `where` to one, such as the cell {describe_labels(labels[0], labels)}."
        )
    return entries[0]


def replay_jobs(jobs: Sequence[Job], replicate: int, analyse: bool = True) -> Replay:
    data, outputs = blocks.replay(jobs, whole("replicate", replicate, least=0), analyse)
    rows = concatenate([(len(each.replicates["replicate"]), each.replicates) for each in outputs])
    return Replay(data, pd.DataFrame(rows) if analyse else None)
