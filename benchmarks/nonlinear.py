"""Studies of formulas and networks, against a scipy loop and two batched solvers."""

from functools import cache, partial

import curves
import numpy as np
import peers
from harness import Case, command, on_all_cores

import simstudy as ss
from simstudy.engine.streams import Scope
from simstudy.models.model import Target

PEERS = {"scipy loop": peers.scipy_loop, "batched NumPy": peers.batched_numpy, "optimistix": peers.optimistix_vmap}


def problem_of(study, model, jacobian):
    """The peers' view of a one-cell study, and a batch of the very data that it draws."""
    recipe = study.cells[0].recipe
    prepared, mechanism, ours = recipe.prepare(), recipe.mechanism, recipe.model
    is_network = model is curves.network
    nodes = ours.quadrature(mechanism.values, mechanism.domain)
    target = Target(mechanism.domain, nodes.x, mechanism.values(nodes.x), nodes.weights)
    start = ours.best_fit(target)[0] if is_network else np.array(list(ours.start.values()), float)
    data = prepared.design[:, 0], prepared.signal, prepared.constants["x"], prepared.constants["truth"], mechanism.sigma
    scope = Scope(0, recipe.workload.stream)
    y = recipe.draw(prepared, scope.rng("data"), scope).y
    return peers.Problem(model, jacobian, start, *data, ours.max_iter, ours.tol, is_network), y


def case(name, settings, model, target, contenders=tuple(PEERS), checked=256):
    study = ss.regression_study(points=200, **settings)
    jacobian = getattr(curves, f"{model.__name__}_jacobian")
    problem = cache(partial(problem_of, study, model, jacobian))

    def check():
        y = problem()[1][:checked]
        ours = ss.run(study, reps=len(y)).replicates()
        answers = {name: PEERS[name](problem()[0], y) for name in contenders}
        excess = {name: ours["rss"].mean() / rss.mean() - 1 for name, (rss, _, _) in answers.items()}
        assert excess["scipy loop"] < 1e-3, f"mean RSS {excess['scipy loop']:+.3%}"
        if model is not curves.network:  # networks stop in different local minima
            for rss, _, unit in answers.values():
                variance = unit.mean(axis=1) * rss / (y.shape[1] - len(problem()[0].start))
                np.testing.assert_allclose(ours["var_estimated"], variance, rtol=1e-2)
        return "mean RSS " + ", ".join(f"{each:+.3%}" for each in excess.values())

    def peer(name, reps):
        return on_all_cores(partial(peers.whole_job, PEERS[name], problem()[0]), reps)

    return Case(
        name,
        lambda reps: ss.run(study, reps=reps, progress=False).summary(),
        {name: partial(peer, name) for name in contenders},
        check,
        {name: target if name == "scipy loop" else 2 for name in contenders},
        least_reps=max(checked, 4),
        is_slow=checked < 10,
    )


def formula(expr, values, **settings):
    truth = expr
    for name, value in values.items():
        truth = truth.replace(name, f"({value})")
    start = {name: 1.1 * value for name, value in values.items()}
    model = {"name": "formula", "expr": expr, "start": start}
    return {"truth": {"name": "formula", "expr": truth}, "model": model, **settings}


MENTEN = partial(formula, "V*x/(K + x)", {"V": 200, "K": 0.06}, domain=[0.02, 1.1], sigma=10)
LOGISTIC = partial(
    formula, "A + (B - A)/(1 + exp((M - x)/S))", {"A": 0.1, "B": 2.4, "M": 1.5, "S": 1}, domain=[-4, 7], sigma=0.05
)
WAVE = partial(formula, "A*exp(-B*x)*cos(W*x + P)", {"A": 2, "B": 0.4, "W": 2, "P": 0.5}, domain=[0, 6], sigma=0.1)


def network(width, n):
    return {"truth": "magic", "model": "mlp", "model_size": width, "n": n, "sigma": 0.01}


def cases():
    yield case("Michaelis-Menten, n=12", MENTEN(n=12), curves.michaelis_menten, 50)
    logistic = case("Logistic, n=50", LOGISTIC(n=50), curves.logistic, 50)
    yield logistic
    yield case("Damped wave, n=30", WAVE(n=30), curves.damped_wave, 50)
    yield case("Logistic, n=1,000", LOGISTIC(n=1000), curves.logistic, 10)
    yield case("Network, 2 nodes, n=200", network(2, 200), curves.network, 20)
    yield case("Network, 8 nodes, n=200", network(8, 200), curves.network, 15, checked=128)
    yield case("Network, 202 parameters, n=1,000", network(67, 1000), curves.network, 8, tuple(PEERS)[:2], checked=2)

    settings = LOGISTIC(n=50)
    start = ",".join(f"{name}:{value}" for name, value in settings["model"]["start"].items())
    words = ["truth=formula", f"truth.expr='{settings['truth']['expr']}'", "model=formula", f"model.start={{{start}}}"]
    words += [f"model.expr='{settings['model']['expr']}'", "domain=[-4,7]", "sigma=0.05", "n=50", "points=200"]
    yield Case(
        "Logistic, n=50: the command, stored, 3,000,000 replicates",
        lambda: command(*words, "reps=3e6", "report=false"),
        per_replicate=False,
        is_slow=True,
    )
