"""From finished blocks to the tables of one part."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.engine.cells import Columns, Output
from simstudy.engine.rows import AS_TEXT, concatenate
from simstudy.engine.sums import merge

_ROW_GROUP_BYTES = 4e6

Record = Mapping[str, Any]


class Finished(NamedTuple):
    start: int
    stop: int
    output: Output


def assemble(pending: Mapping[str, list[Finished]]) -> tuple[list[dict[str, Any]], dict[str, pa.Table]]:
    """The list of a part's blocks, which indexes the rows of its tables; and those tables."""
    blocks: list[dict[str, Any]] = []
    replicates: list[tuple[int, Columns]] = []
    records: dict[str, list[Record]] = {"cells": [], "points": [], "samples": []}
    for key, finished in pending.items():
        for stretch in _consecutive(finished):
            outputs = [each.output for each in stretch]
            pieces = [(len(output.replicates["replicate"]), output.replicates) for output in outputs]
            replicates += pieces
            counts = {"replicates": sum(length for length, _ in pieces)}
            for table, rows in _records(outputs).items():
                if rows:
                    records[table] += [{"cell": key, **row} for row in rows]
                    counts[table] = len(rows)
            block = {
                "cell": key,
                "start": stretch[0].start,
                "stop": stretch[-1].stop,
                "successes": sum(output.successes for output in outputs),
                "rows": counts,
                "columns": list(dict.fromkeys(name.removesuffix(AS_TEXT) for _, each in pieces for name in each)),
            }
            facts = {
                "booleans": sorted({name for output in outputs for name in output.booleans}) or None,
                "checksum": outputs[0].checksum,
                "processor": next((output.processor for output in outputs if output.processor), None),
                "timeout": next((output.timeout for output in outputs if output.timeout), None),
            }
            blocks.append(block | {name: value for name, value in facts.items() if value is not None})
    tables = {table: _from_records(rows) for table, rows in records.items() if rows}
    tables["replicates"] = _replicates_table(concatenate(replicates), blocks)
    if all(block["columns"] == blocks[0]["columns"] for block in blocks):  # then the table itself says so
        for block in blocks:
            del block["columns"]
    return blocks, tables


def _consecutive(finished: list[Finished]) -> list[list[Finished]]:
    stretches: list[list[Finished]] = []
    for each in sorted(finished, key=lambda block: block.start):
        if stretches and stretches[-1][-1].stop == each.start:
            stretches[-1].append(each)
        else:
            stretches.append([each])
    return stretches


def _records(outputs: Sequence[Output]) -> dict[str, list[Record]]:
    """The rows that consecutive outputs of one cell add to each table but the replicates."""
    # The output of a replicate that killed its worker has no constants.
    described = next((output for output in outputs if output.constants), outputs[0])
    nodes = merge(node for output in outputs for node in output.sums)
    return {
        "cells": [described.constants] if described.constants else [],
        "points": [
            {"start": node.start, "stop": node.stop, **dict(zip(described.sum_names, node.values, strict=True))}
            for node in nodes
        ],
        "samples": [sample for output in outputs for sample in output.samples],
    }


def _from_records(rows: Sequence[Record]) -> pa.Table:
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: [row.get(name) for row in rows] for name in names})


def _replicates_table(columns: Columns, blocks: Sequence[Record]) -> pa.Table:
    positions = {key: position for position, key in enumerate(dict.fromkeys(block["cell"] for block in blocks))}
    owners = np.array([positions[block["cell"]] for block in blocks], np.int32)
    lengths = [block["rows"]["replicates"] for block in blocks]
    arrays = {"cell": pa.DictionaryArray.from_arrays(np.repeat(owners, lengths), list(positions))}
    arrays |= {name: _array(values) for name, values in columns.items()}
    # Every part has a failure column, so that a Parquet reader that takes one file's schema finds it.
    if "failure" not in arrays:
        arrays["failure"] = pa.nulls(sum(lengths), pa.string())
    return pa.table(arrays)


def _array(values: np.ndarray) -> pa.Array:
    return pa.array(values, pa.string()) if values.dtype == object else pa.array(values)


def to_parquet(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    texts = [
        each.name for each in table.schema if not (pa.types.is_primitive(each.type) or pa.types.is_list(each.type))
    ]
    pq.write_table(
        table,
        sink,
        row_group_size=max(1, int(_ROW_GROUP_BYTES * len(table) / table.nbytes)),
        use_dictionary=texts,
        write_statistics=["cell"],
        compression="none",  # Monte Carlo doubles do not compress
    )
    return sink.getvalue()
