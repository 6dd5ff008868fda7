"""Text to tree, through Python's grammar and a whitelist."""

import ast
import math
import re
import warnings
from collections.abc import Container
from functools import lru_cache, reduce

from simstudy.errors import InputError, counted, unknown
from simstudy.expressions.operations import ALIASES, FUNCTIONS, OPERATIONS
from simstudy.expressions.tree import Node, apply, constant, variable

MAX_LENGTH = 5000
MAX_DEPTH = 150

Extra = tuple[tuple[str, int], ...]  # functions, each with its number of arguments

_TOKEN = re.compile(
    r"""(?P<literal>'[^']*'|"[^"]*"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | `(?P<quoted>[^`]+)`
      | (?P<name>[^\W\d][\w\u0300-\u036f]*(?:\.(?!_)\w+)*)
      | (?P<symbol>\^|&&?|\|\|?|\#|\s+)""",
    re.VERBOSE,
)
# As Python spells them. A # would start a comment, so it becomes a syntax error.
_SYMBOLS = {"^": "**", "&": " and ", "&&": " and ", "|": " or ", "||": " or ", "#": "?"}
_KEYWORDS = {"and", "or", "not", "in"}
CONSTANTS = {"pi": math.pi, "true": 1.0, "false": 0.0, "True": 1.0, "False": 0.0}
_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.USub: "negative",
    ast.Not: "not",
    ast.And: "and",
    ast.Or: "or",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


def parse(text: str | float, extra: Extra = (), known: Container[str] = ()) -> Node:
    """Parse arithmetic, comparisons, `and`, `or`, `not`, `in [...]` and calls of the usual functions.

    `^` is a power. Any word is a name, `lambda` and `truth.C` included; other names go in backticks.
    `extra` lists further functions, each with its number of arguments, that the caller will resolve.
    A `known` name is that name, even if it is `pi`.
    """
    if not isinstance(text, str | int | float):
        raise InputError(f"An expression must be text, such as 'a*exp(-b*x)', not {text!r}.")
    return _parse(str(text).strip(), extra, tuple(name for name in CONSTANTS if name not in known))


@lru_cache(maxsize=1024)
def _parse(text: str, extra: Extra, constants: tuple[str, ...]) -> Node:
    if len(text) > MAX_LENGTH:
        raise InputError(f"An expression can have at most {MAX_LENGTH:,} characters, not {len(text):,}.")
    source, leaves = _as_python(text, constants)
    try:
        with warnings.catch_warnings(action="ignore"):
            syntax = ast.parse(source, mode="eval")
        return _convert(syntax.body, leaves, dict(extra), depth=0)
    except InputError:
        raise
    except OverflowError:
        raise InputError(f"`{_excerpt(text)}` holds a constant that is not a finite number.") from None
    except (RecursionError, MemoryError):
        raise InputError(f"`{_excerpt(text)}` is nested deeper than {MAX_DEPTH} operations.") from None
    except (SyntaxError, ValueError):
        hint = "write == to compare" if re.search(r"(?<![=<>!])=(?!=)", text) else "check its brackets"
        raise InputError(
            f"`{_excerpt(text)}` is not arithmetic; use numbers, names, + - * / ^, comparisons "
            f"and functions such as exp(x), and {hint}."
        ) from None


def _as_python(text: str, constants: tuple[str, ...]) -> tuple[str, dict[str, Node]]:
    """Python source, and the leaf that each of its names stands for.

    Python sees only placeholders, so that it neither reserves nor normalises a user's names.
    """
    leaves: dict[str, Node] = {}

    def translate(token: re.Match[str]) -> str:
        if token["literal"] or token["name"] in _KEYWORDS:
            return token[0]
        if token["symbol"]:
            return _SYMBOLS.get(token["symbol"], " ")
        placeholder = f"_{len(leaves)}"
        if token["name"] in constants:
            leaves[placeholder] = constant(CONSTANTS[token["name"]])
        else:
            leaves[placeholder] = variable(token["name"] or token["quoted"])
        return f" {placeholder}"

    return _TOKEN.sub(translate, text).strip(), leaves


def _excerpt(text: str) -> str:
    return " ".join(text.split()) if len(text) <= 80 else text[:77] + "..."


def _convert(syntax: ast.expr, leaves: dict[str, Node], extra: dict[str, int], depth: int) -> Node:
    """Python's tree as ours. It raises what Python's own parser would, and `_parse` puts both into words."""
    if depth > MAX_DEPTH:
        raise RecursionError

    def inner(child: ast.expr) -> Node:
        return _convert(child, leaves, extra, depth + 1)

    match syntax:
        case ast.Constant(value=str(text)):
            return Node("text", value=text)
        case ast.Constant(value=int(value) | float(value)):
            node = constant(value)
        case ast.Name(id=placeholder) if placeholder in leaves:
            return leaves[placeholder]
        case ast.UnaryOp(op=ast.UAdd(), operand=operand):
            return inner(operand)
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            node = apply(_OPERATORS[type(op)], inner(operand))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            node = apply(_OPERATORS[type(op)], inner(left), inner(right))
        case ast.BoolOp(op=op, values=values):
            node = _join(_OPERATORS[type(op)], [inner(each) for each in values])
        case ast.Compare(
            left=left,
            ops=[ast.In() | ast.NotIn() as op],
            comparators=[ast.List(elts=options) | ast.Tuple(elts=options)],
        ) if options:
            node = _join("or", [apply("==", inner(left), inner(option)) for option in options])
            if isinstance(op, ast.NotIn):
                node = apply("not", node)
        case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _OPERATORS for op in ops):
            sides = [inner(side) for side in (left, *others)]
            links = [apply(_OPERATORS[type(op)], sides[i], sides[i + 1]) for i, op in enumerate(ops)]
            node = _join("and", links)
        case ast.Call(func=ast.Name(id=placeholder), args=arguments, keywords=[]) if placeholder in leaves:
            node = _call(str(leaves[placeholder].value), [inner(argument) for argument in arguments], extra)
        case _:
            raise SyntaxError
    if node.kind == "number" and not math.isfinite(node.value):
        raise OverflowError
    return node


def _join(kind: str, nodes: list[Node]) -> Node:
    return reduce(lambda left, right: apply(kind, left, right), nodes)


def _call(name: str, arguments: list[Node], extra: dict[str, int]) -> Node:
    if name not in {*FUNCTIONS, *ALIASES, *extra}:
        raise unknown("function", name, [*FUNCTIONS, *extra])
    kind = ALIASES.get(name, name)
    count = extra.get(kind) or len(OPERATIONS[kind].derivatives)
    if len(arguments) != count:
        raise InputError(f"`{name}` takes {counted(count, 'argument')}, not {len(arguments)}.")
    return Node(kind, tuple(arguments)) if kind in extra else apply(kind, *arguments)
