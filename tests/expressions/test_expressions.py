import numpy as np
import pytest
import sympy

from simstudy import InputError
from simstudy.expressions import evaluate, gradient, names, parse
from simstudy.expressions.operations import FUNCTIONS
from simstudy.models.formula import Formula


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2", -4),
        ("2**3^2", 512),
        ("1e-1*lambda + `a b`", 3.5),
        ("(lambda > 1) - (lambda > 9)", 1),
        ("1 < lambda < 3", 0),
        ("lambda == 5 & kind == 'a^b' | 0", 1),
        ("kind not in ['x', 'y']", 1),
        ("truth.C * µ", 14),
        ("ifelse(lambda < 0, 1, atan(1)/pi)", 0.25),
    ],
)
def test_values(text, expected):
    assert evaluate(parse(text), {"lambda": 5, "a b": 3, "kind": "a^b", "truth.C": 2, "µ": 7}) == expected


@pytest.mark.parametrize(
    "text",
    [
        *(
            "__import__('os').getcwd()",
            "x.__class__",
            "x[0]",
            "(lambda: 1)()",
            "[x for x in y]",
            "a = 1",
            "x if y else z",
        ),
        *("", "exp(x", "exp(x, 1)", "exp(x=1)", "open(x)", "9**9**9", "1/0", "1" * 400, "2j", "x # note", "x\0"),
        *("x+" * 3000 + "1", "(" * 500 + "x" + ")" * 500, "-" * 2000 + "x"),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_refuses_what_is_not_arithmetic(text):
    with pytest.raises(InputError):
        parse(text)


def test_names_come_in_order():
    assert names(parse("b*exp(-a*x) + b + pi")) == ["b", "a", "x"]


def kernel_at(expr, theta, x):
    model = Formula(expr=expr, start=theta)
    return model.compiled(1).evaluate(np.array(list(theta.values())), model.features(np.array(x, float)[:, None], None))


def test_every_function_and_derivative_against_sympy():
    a, b, x = sympy.symbols("a b x", real=True)
    u = a * x + b
    special = {
        "expm1": sympy.exp(u) - 1,
        "log1p": sympy.log(1 + u),
        "log2": sympy.log(u, 2),
        "log10": sympy.log(u, 10),
        "sigmoid": 1 / (1 + sympy.exp(-u)),
        "abs": sympy.Abs(u),
    }
    steps = {"sign", "floor", "ceil", "min", "max", "where", "arctan2"}
    terms = {
        f"{name}(a*x + b)": special[name] if name in special else getattr(sympy, name.replace("arc", "a"))(u)
        for name in sorted(FUNCTIONS.keys() - steps)
    }
    terms |= {
        "arctan2(a, b*x)": sympy.atan2(a, b * x),
        "min(a*x, b) + max(a, b*x)": sympy.Min(a * x, b) + sympy.Max(a, b * x),
        "where(x > b, a*a, b)": sympy.Piecewise((a * a, x > b), (b, True)),
        "a*(floor(9*b) + ceil(b) + sign(b))": 4 * a,
        "(a*x)**b + x**a + (a*x)**-2 + b**x + a**1.5": (a * x) ** b + x**a + (a * x) ** -2 + b**x + a**1.5,
    }
    text = " + ".join(f"{k + 1}*({term})" for k, term in enumerate(terms))
    exact = sum((k + 1) * term for k, term in enumerate(terms.values()))
    points = np.random.default_rng(0).uniform(0.1, 0.9, 9)
    expected = [
        [float(each.subs({a: 0.6, b: 0.3, x: at})) for at in points] for each in (exact, exact.diff(a), exact.diff(b))
    ]
    values, jacobian = kernel_at(text, {"a": 0.6, "b": 0.3}, points)
    np.testing.assert_allclose([values, *jacobian], expected, rtol=1e-13)
    trees = [parse(text), *gradient(parse(text), ["a", "b"])]
    np.testing.assert_allclose(
        [evaluate(tree, {"a": 0.6, "b": 0.3, "x": points}) for tree in trees], expected, rtol=1e-13
    )


@pytest.mark.parametrize(
    ("expr", "x", "value", "jacobian"),
    [
        ("a/(1 + (x/2)**b)", 0, 3, [1, 0]),
        ("a/(1 + exp(b*log(x)))", 0, 3, [1, 0]),
        ("a/(1 + exp(-b*log(x)))", 0, 0, [0, 0]),
        ("a/(1 + exp(b*x))", 1e4, 0, [0, 0]),
        ("a + sqrt(a*b*x)", 0, 3, [1, 0]),
    ],
)
def test_derivatives_take_their_limits(expr, x, value, jacobian):
    values, found = kernel_at(expr, {"a": 3, "b": 1.5}, [x])
    assert (values[0], found[:, 0].tolist()) == (value, jacobian)
