"""Which part a cell has. Its files, its grid or case and the command may each choose one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.override_parser.types import Override

from simstudy.cli.composer import Composer
from simstudy.cli.editing import Config, check_given
from simstudy.cli.overrides import PARTS, is_merge
from simstudy.cli.targets import without_nulls


@dataclass(frozen=True)
class Chooser:
    kind: str
    configured: Any  # the part in the composed config
    file: Any  # the choice in its defaults list
    composer: Composer
    resolve: Callable[[Any], Any]

    def part(self, value: Any, typed: Sequence[Override]) -> Any:
        """The part as a mapping with a `_target_`, before its typed options. Another part starts afresh."""
        part = self._described(value)
        for override in typed:
            key, value, now = override.key_or_group, override.value(), part if isinstance(part, dict) else {}
            if key == self.kind and not is_merge(override):
                part = self._described(None if override.is_delete() else value)
                continue
            given: Any = value if key == self.kind else {key.partition(".")[2]: value}
            if key == f"{self.kind}._target_" and value != now.get("_target_"):
                part = {option: each for option, each in now.items() if option != "name"}
            elif any(given[each] != now.get(each) for each in given.keys() & {"name", "_target_"}):
                part = self._described(given)
        return part

    def _described(self, value: Any) -> Any:
        """From a name, {name: ..., options} or {_target_: ..., options}."""
        from simstudy.regression.parts import BUILT_IN

        value = next(iter(BUILT_IN[self.kind])) if value is None else self._name(value)
        configured = self.configured if isinstance(self.configured, dict) else {}
        if (value is configured or value == self.file) and self._is_from_file(configured):
            return configured | {"name": self.file}  # naming the config's own part again keeps its options
        if isinstance(value, str) and configured.get("name") == value:
            value = configured
        if isinstance(value, str):
            return self.composer.option(self.kind, value) | {"name": value}
        is_named = isinstance(value, dict) and isinstance(value.get("name"), str)
        if is_named and (value is configured or "_target_" not in value):
            # In a config, the default part's `_target_` has been merged in beside the name.
            name = self._name(value["name"])
            return self.composer.option(self.kind, name) | without_nulls(value | {"name": name, "_target_": None})
        return value

    def _name(self, value: Any) -> Any:
        if isinstance(value, str):
            check_given({self.kind: value})
        return self.resolve(value)

    def _is_from_file(self, configured: Config) -> bool:
        if not configured or "name" in configured or not isinstance(self.file, str):
            return False
        in_file = self.composer.file(self.kind, self.file).get(self.kind, {})
        return bool(configured.get("_target_") == in_file.get("_target_"))


def without_default_parts(config: Config) -> Config:
    """The shipped parts are for regression. What a user's study sets under such a name is their own factor."""
    config = dict(config)
    for kind in PARTS:
        node = config.get(kind)
        if isinstance(node, dict) and str(node.get("_target_")).startswith("simstudy."):
            config[kind] = without_nulls(node | {"_target_": None})
            if not config[kind]:
                del config[kind]
    return config
