import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import simstudy as ss
from simstudy.engine.limits import one_thread
from simstudy.engine.schedule import Lane

STUDIES = {
    "large linear": ({"n": 20_000, "model": "legendre", "grid": {"model_size": [10, 40]}}, 70),
    "spline": ({"model": "spline", "method": "hc3", "noise": "ar1"}, 600),
    "redrawn": ({"design": "random", "n": 40, "method": {"name": "bootstrap", "resamples": 5}}, 70),
    "formula": ({"model": {"name": "formula", "expr": "a*sin(b*x)", "start": {"a": 1, "b": 5}}, "n": 13}, 2500),
    "network": ({"truth": "magic", "model": {"name": "mlp", "start": "random", "n_starts": 2}, "n": 50}, 90),
}


def assert_same(first, second):
    tables = ["summary", "replicates", *["pointwise"] * (first.kind == "regression")]
    for name in tables:
        pd.testing.assert_frame_equal(getattr(first, name)(), getattr(second, name)(), check_exact=True)


@pytest.mark.parametrize("name", STUDIES)
def test_bits_do_not_depend_on_workers_or_blocks(name, monkeypatch):
    settings, reps = STUDIES[name]
    study = ss.regression_study(**settings)
    serial = ss.run(study, reps, n_jobs=1)
    assert_same(serial, ss.run(study, reps, n_jobs=2))
    assert_same(serial, ss.run(study, reps, n_jobs=2, backend="processes"))
    rng = np.random.default_rng(0)

    def ragged(lane, seconds):
        if not lane.missing:
            return None
        start, end = lane.missing.popleft()
        stop = min(end, start + int(rng.integers(1, reps // 4)))
        if stop < end:
            lane.missing.appendleft((stop, end))
        return start, stop

    monkeypatch.setattr(Lane, "next_block", ragged)
    assert_same(serial, ss.run(study, reps, n_jobs=2))


def test_a_cell_does_not_depend_on_the_others_or_on_reps():
    alone = ss.run(ss.regression_study(n=30, sigma=1, model_size=5), 40).replicates()
    grid = {"sigma": [2, 1.0], "model_size": [7, 5], "n": [60, 30]}
    among = ss.run(ss.regression_study(grid=grid), 100, seed=[1, 0])
    chosen = among.replicates("n == 30 and sigma == 1 and model_size == 5 and seed == 0")
    pd.testing.assert_frame_equal(alone, chosen.head(40), check_exact=True)
    assert among.replicates()["ise"].is_unique


def small(**settings):
    return ss.regression_study(n=20, model_size=5, points=7, **settings)


def computed(folder):
    records = [json.loads(path.read_text()) for path in folder.glob("parts/*.json")]
    return sum(block["stop"] - block["start"] for record in records for block in record["blocks"])


def test_extending_computes_only_what_is_missing(tmp_path):
    ss.run(small(grid={"sigma": [1]}), 101, out=tmp_path)
    wider = small(grid={"sigma": [0.5, 1]})
    for _ in range(2):
        assert_same(ss.run(wider, 333, out=tmp_path), ss.run(wider, 333))
        assert computed(tmp_path) == 2 * 333
    assert_same(ss.load(tmp_path), ss.run(wider, 333))


def test_other_settings_become_other_rows(tmp_path):
    for value in (0.1, 1.6):
        assert len(ss.run(small(truth={"name": "magic", "C": value}), 10, out=tmp_path).summary()) == 1
    for table in (ss.load(tmp_path).summary(), pd.read_csv(tmp_path / "summary.csv")):
        assert table[["truth.C", "reps"]].to_numpy().tolist() == [[0.1, 10], [1.6, 10]]


def test_several_folders_count_a_replicate_once(tmp_path):
    ss.run(small(), 100, out=tmp_path / "a")
    ss.run(small(), 250, out=tmp_path / "b", shard="1/3")
    ss.run(small(), 250, out=tmp_path / "c", shard="2/3")
    ss.run(small(), 250, out=tmp_path / "c", shard="0/3")
    assert_same(ss.load([tmp_path / name for name in "abca"]), ss.run(small(), 250))


def test_missing_shards_are_named(tmp_path, caplog):
    for shard in ("1/4", "3/4"):
        ss.run(small(), 100, out=tmp_path, shard=shard)
    assert ss.load(tmp_path).summary()["reps"].tolist() == [50]
    assert "shards: 2/4, 4/4" in caplog.text


@pytest.mark.parametrize("kind", ["replicates", "points", "cells", "samples", "parts", "manifests"])
@pytest.mark.parametrize("harm", ["truncate", "flip"])
def test_damage_is_named_and_recomputed(tmp_path, caplog, kind, harm):
    ss.run(small(), 60, out=tmp_path)
    path = next((tmp_path / kind).iterdir())
    clean = ss.run(small(), 100, out=tmp_path).summary()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content if harm == "flip" else content[:50])
    assert ss.load(tmp_path).summary()["reps"].tolist() == [100 if kind == "manifests" else 40]
    assert path.name in caplog.text
    pd.testing.assert_frame_equal(ss.run(small(), 100, out=tmp_path).summary(), clean, check_exact=True)
    caplog.clear()
    assert (ss.load(tmp_path).summary()["reps"][0], caplog.text) == (100, "")


def test_a_newer_format_is_refused(tmp_path):
    ss.run(small(), 10, out=tmp_path)
    path = next(tmp_path.glob("manifests/*"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    before = sorted(tmp_path.rglob("*"))
    for attempt in (lambda: ss.load(tmp_path), lambda: ss.run(small(), 20, out=tmp_path)):
        with pytest.raises(ss.InputError, match="format 99"):
            attempt()
    assert sorted(tmp_path.rglob("*")) == before


def test_overlapping_runs_hold_blas_to_one_thread_until_the_last_ends():
    def threads():
        return {library["num_threads"] for library in threadpool_info()}

    with threadpool_limits(2):
        first, second = one_thread(), one_thread()
        with first:
            pass
        assert threads() == {1}
        with second:
            pass
        assert threads() == {2}


def test_a_store_reads_without_simstudy(tmp_path):
    results = ss.run(small(grid={"sigma": [1, 2]}), 30, out=tmp_path)
    cells = json.loads(next(tmp_path.glob("manifests/*")).read_text())["cells"]
    means = pd.read_parquet(tmp_path / "replicates").groupby("cell", observed=True)["ise"].mean()
    assert [means[cell["key"]] for cell in cells] == pytest.approx(results.summary()["imse"].tolist())


@pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parents[1] / "stores").glob("*/*")), ids=lambda path: path.name
)
def test_stores_of_every_format_open_whole(folder, tmp_path, caplog):
    results = ss.load(shutil.copytree(folder, tmp_path / "store"))
    for name in (path.stem for path in folder.glob("*.csv")):
        saved = pd.read_csv(folder / f"{name}.csv")
        numbers = saved.select_dtypes("number").columns
        if folder.parent.name == "format-1":  # its table came from a formula that was up to twice too large
            numbers = numbers.drop("bias2_mcse", errors="ignore")
        np.testing.assert_allclose(
            getattr(results, name)()[numbers].astype(float), saved[numbers], rtol=1e-9, atol=1e-15
        )
    assert len(results.replicates()) >= results.summary()["reps"].max() > 0
    assert not caplog.text


def test_large_cells_are_read_in_pieces_to_the_same_answer(tmp_path, monkeypatch):
    whole = ss.run(small(grid={"sigma": [1, 2]}), 500, seed=[0, 1], out=tmp_path)
    expected = whole.summary(pool="seed"), whole.verdicts("ratio(var_empirical, sigma) == 4")
    monkeypatch.setattr("simstudy.analysis.cells._ROWS_AT_ONCE", 100)
    pieces = ss.load(tmp_path)
    pd.testing.assert_frame_equal(pieces.summary(pool="seed"), expected[0], check_exact=True)
    pd.testing.assert_frame_equal(pieces.verdicts("ratio(var_empirical, sigma) == 4"), expected[1], check_exact=True)


@pytest.mark.parametrize(
    ("settings", "figure"),
    [
        ({"grid": {"n": range(1, 1001), "sigma": range(1000)}}, "1,000,000"),
        ({"model": "mlp", "model_size": 10**5, "n": 10**6}, "GB"),
    ],
)
def test_requests_past_the_limits_are_refused(settings, figure):
    with pytest.raises(ss.InputError, match=figure):
        ss.regression_study(**settings)
