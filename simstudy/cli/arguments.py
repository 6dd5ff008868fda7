"""The command line's grammar."""

import argparse
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from simstudy.version import __version__

_EXAMPLES = """\
examples:
  simstudy experiment=imse
  simstudy -m truth=sine model=fourier sigma=0,0.2,1 model_size=5,11,25 seed=0,1 reps=2000
  simstudy -cd myconf experiment=mine
  simstudy audit data.csv "rate ~ Vm*conc/(K+conc)"

keys (a comma sweeps; parts take options, as in truth.C=1.6):
{groups}
  n  sigma  model_size  seed  domain  points
  reps  n_jobs  out  report  until  shard  timeout  dry_run

commands (each has --help):
{commands}
"""

_COMMANDS = {
    "summary": "print the table of one run folder or several",
    "verify": "judge the claims: exit 0 if all are supported, 4 if any is contradicted, otherwise 3",
    "report": "rebuild report.html",
    "replay": "rerun one replicate in the foreground",
    "fit": "fit a model to your own data",
    "audit": "fit, then check the error bars by simulation",
}


def config_folder() -> Path:
    """A wheel carries the configs inside the package; a checkout has them at its top level."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf" / "config.yaml").is_file() else package.parent / "conf"


def new_run_folder() -> Path:
    return Path("outputs", f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.urandom(3).hex()}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.\n")


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    name, *rest = arguments or [""]
    if name in _COMMANDS:
        return _command_parser(name).parse_intermixed_args(rest)
    parser = _sweep_parser()
    options = parser.parse_intermixed_args(arguments or ["--help"])
    for override in options.overrides:
        if "=" not in override and not override.startswith("~"):
            parser.error(f"`{override}` is neither KEY=VALUE nor a command ({', '.join(_COMMANDS)})")
    options.typed = list(arguments)
    return options


def _sweep_parser() -> argparse.ArgumentParser:
    groups = {
        group: ", ".join(sorted(path.stem for path in (config_folder() / group).glob("*.yaml")))
        for group in ("experiment", "truth", "design", "noise", "model", "method", "backend")
    }
    parser = _Parser(
        prog="simstudy",
        usage="simstudy [-m] [-cd FOLDER] KEY=VALUE ...\n       simstudy COMMAND ...",
        description="Run a simulation study, and say with Monte Carlo error whether its claims hold.",
        epilog=_EXAMPLES.format(
            groups="\n".join(f"  {group:<11}{options}" for group, options in groups.items()),
            commands="\n".join(f"  {name:<11}{text}" for name, text in _COMMANDS.items()),
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep; a comma implies it")
    parser.add_argument("-cd", "--config-dir", type=Path, metavar="FOLDER", help="your own YAML and Python")
    parser.add_argument("-cn", "--config-name", default="config", metavar="NAME", help="your own primary config")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the config and stop")
    parser.add_argument("--version", action="version", version=f"simstudy {__version__}")
    parser.set_defaults(command=("sweep", "sweep"))
    return parser


def _command_parser(name: str) -> argparse.ArgumentParser:
    parser = _Parser(prog=f"simstudy {name}", description=_COMMANDS[name])
    if name in ("fit", "audit"):
        parser.set_defaults(command=("fitting", name))
        _add_fit_options(parser)
        if name == "audit":
            _add_audit_options(parser)
        else:
            parser.add_argument(
                "--simultaneous", action="store_true", help="at the points, the band for the whole curve"
            )
        return parser
    parser.set_defaults(command=("replay" if name == "replay" else "folders", name))
    parser.add_argument("folders", nargs=1 if name == "replay" else "+", type=Path, metavar="DIR")
    if name == "summary":
        parser.add_argument("--csv", type=Path, metavar="FILE", help="also write every column, unrounded")
        parser.add_argument("--export", type=Path, metavar="FILE", help='write "estimate (MCSE)" as .csv, .md or .tex')
        parser.add_argument("--pool", choices=["seed"], help="treat all seeds as one sample")
    if name in ("summary", "replay"):
        parser.add_argument("--where", metavar="CONDITION", help='select cells, as in "n == 100 and seed == 0"')
    if name == "replay":
        parser.add_argument("--replicate", type=int, metavar="INDEX", help="by default, the first that failed")
        parser.add_argument("--pdb", action="store_true", help="enter the debugger on an exception")
    return parser


def _add_fit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="FILE", help="CSV, TSV, Excel or Parquet")
    add("model", metavar="MODEL", help='"rate ~ Vm*conc/(K+conc)", or a built-in model such as spline')
    add("--start", action="append", metavar="A=1,B=2", help="by default, one is searched for")
    add("--bounds", action="append", metavar="A=0:10,B=0:", help="an empty side is unbounded")
    add("--where", metavar="CONDITION", help="select rows, as in \"state == 'treated'\"")
    add("--weights", metavar="COLUMN", help="or an expression in the columns")
    add("--sigma", metavar="COLUMN", help="each row's noise, up to a factor; or an expression, or a number")
    add("--absolute-sigma", action="store_true", help="--sigma is the standard deviation itself")
    add("--method", default="delta", help="delta (default), profile, hc0 to hc3, bootstrap, calibrated, ...")
    add("--level", type=float, default=0.95, help="of the intervals (default: 0.95)")
    add("--at", action="append", metavar="POINTS", help="where to predict: 1,2,5 or conc=1,2,5 or a file")
    add("--derive", action="append", metavar="NAME=EXPRESSION", help='such as "half_life=log(2)/k"')
    add("--max-iter", type=int, metavar="STEPS")
    add("--seed", type=int, default=0)
    add("--json", action="store_true", help="print JSON")
    add = parser.add_argument_group("built-in models").add_argument
    add("--x", action="append", metavar="COLUMN", help="a predictor; repeat it for several")
    add("--y", metavar="COLUMN", help="the response")
    add("--model-size", type=float, metavar="SIZE")
    add("--option", action="append", metavar="KEY=VALUE", help="such as knots=20 or select=aic")
    add = parser.add_argument_group("files that leave something open").add_argument
    add("--sheet", metavar="NAME")
    add("--decimal", metavar="MARK", help=". or ,")
    add("--encoding", metavar="NAME", help="if not Unicode or Western Windows")


def _add_audit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the simulation").add_argument
    add("--reps", type=float, default=2000, help="data sets to simulate and refit (default: 2000)")
    add("--noise", default="normal", help="normal (default), residuals, wild or ar1")
    add("--rho", type=float, help="for ar1; by default it is estimated")
    add("--within", type=float, metavar="MARGIN", help="on coverage (default: 0.02 at a level of 0.95)")
    add("--n-jobs", type=int, default=-1, metavar="N", help="workers (default: all cores)")
    add("--out", type=Path, metavar="DIR", help="for the page and tables (default: a new folder under outputs/)")
    add("--no-report", action="store_true", help="write nothing")
