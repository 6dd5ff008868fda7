"""What goes wrong in one replicate of one method fails that, and nothing else."""

import sys
import time
import warnings

import numpy as np
import pandas as pd
import pytest

import simstudy as ss

REPS = 400


def generate(rng):
    return rng.normal(size=4)


def sound(data):
    half = data.std()
    limits = {"lower": data[1] - half, "upper": data[1] + half}
    return {"estimate": data[1], "se": half, "df": 3, "p_value": 0.5, "extra": data[2], "kind": "plain", **limits}


class Mute(Exception):
    def __str__(self):
        raise RuntimeError


def raises(error):
    def accident(data):
        raise error

    return accident


def gives(**changes):
    return lambda data: sound(data) | changes


ACCIDENTS = {
    "exit": (lambda data: sys.exit(0), "SystemExit"),
    "cancelled": (raises(GeneratorExit()), "GeneratorExit"),
    "surrogate": (raises(OSError("\udcff")), r"\udcff"),
    "no text": (raises(Mute()), "Mute"),
    "array": (gives(estimate=np.zeros(2)), "single number"),
    "list": (gives(extra=[1, [2]]), "single number"),
    "complex": (gives(se=np.sqrt(-1 + 0j)), "single number"),
    "huge": (gives(extra=10**400), "single number"),
    "object": (gives(extra=object()), "single number"),
    "text": (gives(estimate="NA"), "`estimate` as a single number"),
    "text in se": (gives(se="NA"), "`se` is text"),
    "empty": (lambda data: {}, "no result"),
    "text in an extra": (gives(extra="n/a"), "`extra` is text"),
    "number in a label": (gives(kind=1.5), "`kind` is a number"),
    "twice": (lambda data: [sound(data)] * 2, "same labels"),
    "nothing": (lambda data: None, "NoneType"),
    "se": (gives(se=-1.0), "negative"),
    "df": (gives(df=0), "not above 0"),
    "limits": (gives(lower=1, upper=0), "above `upper`"),
    "p": (gives(p_value=1.01), "outside"),
}


@pytest.fixture(scope="module")
def clean():
    return ss.run(ss.Study(generate, lambda data: sound(data) | {"z": data[0]}), REPS, n_jobs=1).replicates()


@pytest.mark.parametrize("name", ACCIDENTS)
def test_an_accident_fails_its_own_replicate_and_method(tmp_path, clean, name):
    accident, reason = ACCIDENTS[name]
    study = ss.Study(generate, {"prone": lambda data: (accident if data[0] > 1.8 else sound)(data), "sound": sound})
    for reps in (70, REPS):  # in two parts, which may hold other kinds
        ss.run(study, reps, n_jobs=1, out=tmp_path)
    results, hit = ss.load(tmp_path), clean["z"] > 1.8
    table, failures = results.summary(), results.failures()
    assert table[["method", "n_failed", "nsim"]].to_numpy().tolist() == [
        ["prone", hit.sum(), REPS - hit.sum()],
        ["sound", 0, REPS],
    ]
    assert table["extra"].tolist() == pytest.approx([clean["extra"][~hit].mean(), clean["extra"].mean()])
    assert failures["replicate"].tolist() == clean["replicate"][hit].tolist() != []
    assert all(reason in each for each in failures["reason"])
    assert results.failures(tally=True)["count"].sum() == hit.sum()


@pytest.mark.parametrize("missing", [np.nan, None, pd.NA, np.ma.masked])
def test_a_missing_extra_keeps_its_row(clean, missing):
    study = ss.Study(generate, lambda data: sound(data) | {"extra": data[2] if data[1] > 0 else missing})
    row = ss.run(study, REPS, n_jobs=1).summary().iloc[0]
    assert (row["nsim"], row["thetamean"]) == (REPS, pytest.approx(clean["estimate"].mean()))
    assert row["extra"] == pytest.approx(clean["extra"][clean["estimate"] > 0].mean())


def test_a_failure_reported_in_words_is_counted(clean):
    study = ss.Study(generate, {"a": lambda data: {"error": "lost"} if data[0] > 1 else sound(data), "b": sound})
    table = ss.run(study, REPS, n_jobs=1).summary()
    assert table["n_failed"].tolist() == [(clean["z"] > 1).sum(), 0]


def test_a_label_that_utf8_cannot_hold():
    results = ss.run(ss.Study(generate, lambda data: {"file\udcff": "\udcfe", "estimate": data[0]}), 5, n_jobs=1)
    assert results.summary()[r"file\udcff"].tolist() == [r"\udcfe"]


def test_a_method_times_out_alone_even_in_the_first_replicate(clean):
    def slow(data):
        time.sleep(60 * (data[0] == guilty))
        return sound(data)

    guilty = clean["z"][0]
    study = ss.Study(generate, {"slow": slow, "sound": sound}, claims="extra < 9")
    results = ss.run(study, 20, n_jobs=2, timeout=1)
    assert results.failures()[["replicate", "method"]].to_numpy().tolist() == [[0, "slow"]]
    assert results.summary()["nsim"].tolist() == [19, 20]


def test_a_method_that_always_fails_stops_early_and_is_named(caplog):
    methods = {"sound": sound, "broken": lambda data: data.maen()}
    for until in (None, {"extra": 0.04}):
        results = ss.run(ss.Study(generate, methods), 1000, n_jobs=1, until=until)
        table = results.summary()
        assert table["reps"][0] > 500 and table.loc[1, ["reps", "n_failed"]].tolist() == [50, 50]
        assert "`broken`" in results.stopped and "data.maen()" in results.stopped
    assert "replicate 0 of method `broken`" in caplog.text


def test_each_warning_is_tallied_by_itself(clean):
    def warns_first(rng):
        data = generate(rng)
        if data[0] > 1:
            warnings.warn("in the data; again", stacklevel=1)
        return data

    def analyse(data):
        for sign, text in ((1, "high"), (-1, "low\nindeed"), (0, "always")):
            if sign * data[1] >= 0:
                warnings.warn(text, stacklevel=1)
        return [{"target": "a", "estimate": 0}, {"target": "b", "estimate": 0}]

    tally = ss.run(ss.Study(warns_first, analyse), REPS, n_jobs=1).warnings(tally=True)
    assert dict(tally.to_numpy().tolist()) == {
        "UserWarning: always": REPS,
        "UserWarning: high": (clean["estimate"] > 0).sum(),
        "UserWarning: low indeed": (clean["estimate"] < 0).sum(),
        "UserWarning: in the data; again": (clean["z"] > 1).sum(),
    }


@pytest.mark.parametrize("name", ["reject", "se", "estimand"])
def test_a_batch_mean_is_refused(name):
    def analyse(data):
        return {"estimate": data, name: (abs(data) > 1.96).mean()}

    study = ss.Study(lambda rng, size: rng.normal(size=size), analyse, vectorised=True)
    with pytest.raises(ss.InputError, match=f"one `{name}` for a whole batch"):
        ss.run(study, 1000 if name != "estimand" else 9000, n_jobs=1)


def test_constants_of_a_batch_are_not():
    def analyse(data):
        return {"estimate": data, "se": np.sqrt(1.0), "estimand": 0, "cost": 3}

    study = ss.Study(lambda size: np.random.normal(size=size), analyse, vectorised=64)
    rows = ss.run(study, 300, n_jobs=1).replicates()
    assert rows["estimate"].is_unique and set(rows["cost"]) == {3}
    assert rows.equals(ss.run(study, 300, n_jobs=2).replicates())


@pytest.mark.parametrize(
    "options", [{"grid": {1: [2]}}, {"grid": pd.DataFrame([[1, 2]])}, {"fixed": {None: 1}}, {"cases": {"a": {2.5: 1}}}]
)
def test_names_must_be_text(options):
    with pytest.raises(ss.InputError, match="must be text"):
        ss.Study(lambda rng, **factors: 0, sound, **options)
