"""Replicates are independent draws, or the study is refused with the cause."""

import functools
import itertools
import random
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import make_regression

import simstudy as ss
from simstudy.engine.checksum import checksum
from simstudy.engine.independence import has_repeats


def first(data):
    return {"estimate": float(np.ravel(data)[0])}


class Plant:
    def __init__(self, source):
        self.parts = {"noise": [source]}

    def step(self):
        return self.parts["noise"][0].random()


def held_generators():
    def by_default(rng, source=np.random.default_rng(1)):  # noqa: B008
        return rng.normal() + source.normal()

    law, seeds, draw = stats.norm(), np.random.SeedSequence(1), random.Random(1).random
    law.random_state = 3
    return {
        "bound method": (Plant(np.random.default_rng(1)).step, {}),
        "Python's": (Plant(random.Random(1)).step, {}),
        "compiled method": (lambda: draw(), {}),
        "default": (by_default, {}),
        "partial": (functools.partial(lambda source: source.normal(), source=np.random.RandomState(1)), {}),
        "frozen": (lambda: law.rvs(), {}),
        "spawned": (lambda: np.random.default_rng(seeds.spawn(1)[0]).normal(), {}),
        "fixed": (lambda plant: plant.step(), {"fixed": {"plant": Plant(np.random.default_rng(1))}}),
        "level": (lambda plant: plant.step(), {"grid": {"plant": [Plant(np.random.default_rng(1))]}}),
    }


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("how", held_generators())
def test_a_draw_from_a_generator_made_outside_is_refused(tmp_path, how, n_jobs):
    generate, options = held_generators()[how]
    with pytest.raises(ss.InputError, match="random generator made outside"):
        ss.run(ss.Study(generate, first, **options), 50, n_jobs=n_jobs, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_so_is_one_in_a_method_in_a_rare_branch_or_in_a_regression():
    source = np.random.default_rng(1)
    studies = [
        ss.Study(lambda rng: rng.normal(), lambda data, plant: plant.step(), fixed={"plant": Plant(source)}),
        ss.Study(lambda rng: source.normal() if rng.random() < 0.02 else rng.normal(), first),
        ss.regression_study(n=20, noise=lambda size: source.normal(size=size)),
    ]
    for study in studies:
        with pytest.raises(ss.InputError, match="random generator made outside"):
            ss.run(study, 500, n_jobs=1)


def test_a_generator_that_is_only_held_does_no_harm():
    plant = SimpleNamespace(gain=2, rng=np.random.default_rng(1))
    results = ss.run(
        ss.Study(lambda rng, plant: plant.gain * rng.normal(), first, fixed={"plant": plant}), 99, n_jobs=1
    )
    assert results.replicates()["estimate"].is_unique and not results.notes


SEEDED = {
    "NumPy's global": lambda: (np.random.seed(42), np.random.normal(size=3))[1],
    "one coin": lambda rng: (np.random.seed(42), np.random.randint(2))[1],
    "Python's global": lambda: (random.seed(1), random.random())[1],
    "default_rng": lambda rng: np.random.default_rng(42).normal(size=3),
    "RandomState": lambda: np.random.RandomState(0).normal(size=3),
    "Random": lambda: random.Random(0).random(),
    "scipy": lambda: stats.norm.rvs(size=3, random_state=0),
    "scikit-learn": lambda: make_regression(5, 2, random_state=0)[1],
}


@pytest.mark.parametrize("how", SEEDED)
def test_code_that_sets_its_own_seed_is_refused(how):
    with pytest.raises(ss.InputError, match="makes the data sets a seed of its own"):
        ss.run(ss.Study(SEEDED[how], first), 5, n_jobs=1)


def test_so_is_a_seed_in_a_method_of_constant_data_or_in_a_noise():
    with pytest.raises(ss.InputError, match="`simulate` sets a seed"):
        ss.run(ss.Study(lambda: 3, {"simulate": lambda n: np.random.default_rng(0).normal(size=n).sum()}), n_jobs=1)
    with pytest.raises(ss.InputError, match="sets a seed"):
        ss.run(ss.regression_study(n=20, noise=lambda size: np.random.default_rng(0).normal(size=size)), n_jobs=1)


@pytest.mark.parametrize(
    "generate",
    [
        lambda rng: (np.random.seed(rng.integers(100)), np.random.normal(size=3))[1],
        lambda: (np.random.seed(random.randint(0, 1000)), np.random.normal())[1],
        lambda rng: stats.norm.rvs(size=3, random_state=rng.integers(1000)),
    ],
)
def test_so_are_seeds_from_a_small_pool(generate):
    with pytest.raises(ss.InputError, match="too few seeds"):
        ss.run(ss.Study(generate, first), 1000, n_jobs=1)


def test_a_seed_set_halfway_is_pointed_out(caplog):
    ss.run(ss.Study(lambda rng: (rng.normal(), np.random.seed(1), np.random.normal())[::2], first), 9, n_jobs=1)
    assert caplog.text.count("never varies") == 1


def test_a_cached_helper_travels_to_workers():
    script = {"__name__": "__main__"}
    exec("from functools import cache\n@cache\ndef fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)", script)
    assert ss.run(ss.Study(lambda rng: 30, script["fib"]), 4, n_jobs=2).summary()["thetamean"][0] == 832040


HARMLESS = {
    "a short list": lambda: np.random.choice(np.sqrt(np.arange(20))),
    "discrete, from a seed": lambda rng: np.random.default_rng(rng.integers(2**32)).integers(7, size=2) / 7,
    "a fixed design": lambda rng: np.random.default_rng(0).normal(size=3) + rng.normal(size=3),
    "a seed from rng": lambda rng: (np.random.seed(rng.integers(2**32)), np.random.normal())[1],
    "a rare event": lambda: np.random.random() < 1e-9,
    "nothing random": lambda rng: np.linspace(0.1, 1, 7),
}


@pytest.mark.parametrize("how", HARMLESS)
def test_code_that_only_looks_like_that_runs(how):
    study = ss.Study(HARMLESS[how], first)
    results = ss.run(study, 60, n_jobs=1)
    assert results.summary()["nsim"][0] == 60 and not results.notes
    assert results.replicates().equals(ss.run(study, 60, n_jobs=2).replicates())


@pytest.mark.parametrize("values", [2, 2**53])
def test_data_that_cannot_be_reproduced_run_and_say_so(tmp_path, caplog, values):
    study = ss.Study(lambda: np.random.default_rng().integers(values), {"a": first, "b": first})
    ss.run(study, 300, n_jobs=1, out=tmp_path)
    results = ss.load(tmp_path)
    assert "cannot be replayed" in caplog.text and "cannot be replayed" in results.notes[0]
    assert results.summary()["nsim"].tolist() == [300, 300] and "data_checksum" not in results.replicates()
    if values > 2:
        caplog.clear()
        ss.replay(study, 3)
        assert "cannot be replayed" in caplog.text


def test_data_that_repeat_across_workers_are_refused():
    counter = SimpleNamespace(seed=0)

    def generate():
        counter.seed += 1
        time.sleep(0.001)
        return np.random.default_rng(counter.seed % 150).normal(size=3)

    with pytest.raises(ss.InputError, match="repeat"):
        ss.run(ss.Study(generate, first), 400, n_jobs=2)


def test_repeats_are_told_from_ties():
    rng = np.random.default_rng(0)
    for count, values in itertools.product([5, 50, 5000], [1, 2, 13, 30, 1000]):
        assert not has_repeats(rng.integers(values, size=count).astype(float))
        assert not has_repeats(rng.poisson(values / 100, count).astype(float))
    sequence = rng.random(500)
    assert has_repeats(np.r_[sequence, sequence[100:120]])
    assert has_repeats(np.repeat(sequence[:100], 3))


def test_a_checksum_sees_a_change_in_any_kind_of_data_and_ignores_round_off():
    def kinds(value):
        row = [1.0, value, -3.0]
        table = pd.DataFrame({"group": list("abc"), "y": row})
        return [
            value,
            row,
            np.array(row),
            table,
            table["y"],
            {"x": (1, row)},
            SimpleNamespace(y=row),
            complex(0, value),
        ]

    for data, rounded, edited in zip(kinds(0.25), kinds(0.25 + 1e-15), kinds(0.2501), strict=True):
        assert checksum(rounded) == pytest.approx(checksum(data), rel=1e-13)
        assert checksum(edited) != pytest.approx(checksum(data), rel=1e-7)
    assert checksum([1.0, 2.0]) != checksum([2.0, 1.0]) and checksum("a") != checksum("b")


def test_pytorch_is_seeded_as_numpy_is():
    torch = pytest.importorskip("torch")

    def generate():
        import torch

        return torch.randn(3).numpy()

    torch.manual_seed(5)
    study = ss.Study(generate, first)
    alone, together = (ss.run(study, 200, n_jobs=n_jobs).replicates() for n_jobs in (1, 2))
    assert alone.equals(together) and alone["estimate"].is_unique
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(5))
    for seeded in (lambda: torch.manual_seed(0), lambda: torch.Generator().manual_seed(0)):
        with pytest.raises(ss.InputError, match="seed of its own"):
            ss.run(ss.Study(lambda *, seeded=seeded: torch.randn(3, generator=seeded()), first), n_jobs=1)


def test_an_unseeded_coin_is_noticed_even_if_it_falls_the_same_way_twice():
    study = ss.Study(lambda: np.random.default_rng().integers(2), first)
    assert all("cannot be replayed" in ss.run(study, 20, n_jobs=1).notes[0] for _ in range(30))
