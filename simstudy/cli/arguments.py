"""The command line's grammar."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from simstudy.version import __version__

_EXAMPLES = """\
examples:
  simstudy experiment=imse
  simstudy -m truth=sine model=fourier sigma=0,0.2,1 model_size=5,11,25 seed=0,1 reps=2000
  simstudy -cd myconf experiment=mine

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
}


def config_folder() -> Path:
    """A wheel carries the configs inside the package; a checkout has them at its top level."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf" / "config.yaml").is_file() else package.parent / "conf"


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
    parser.set_defaults(command=("folders", name))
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
