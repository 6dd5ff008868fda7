"""Applying overrides to plain configs. Hydra does the work, on only the keys that they name."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.types import Override, OverrideType
from omegaconf import MISSING, OmegaConf

from simstudy.cli.composer import missing_paths, plain_errors
from simstudy.cli.overrides import root_of
from simstudy.errors import InputError

Config = dict[str, Any]


def has_interpolation(value: Any) -> bool:
    return "${" in repr(value)


def check_given(config: Mapping[str, Any]) -> None:
    if MISSING in repr(config):
        for path in missing_paths(config):
            key = ".".join(map(str, path))
            raise InputError(f"`{key}` is mandatory (???) and has no value; give it one, as in {key}=VALUE.")


class Editor:
    """No config is changed in place, so cells share what they have in common, and it is worked on once."""

    def __init__(self) -> None:
        self._edits: dict[tuple[Any, ...], Config] = {}

    def overridden(self, config: Config, overrides: Sequence[Override], open_keys: Collection[str]) -> Config:
        """As in Hydra, except that no `+` is needed to set an unset key, or an entry of one of the `open_keys`."""
        by_root: dict[str, list[Override]] = {}
        allowed = []
        for override in overrides:
            root = root_of(override)
            if override.type is OverrideType.CHANGE and (root in open_keys or config.get(root) is None):
                override = replace(override, type=OverrideType.FORCE_ADD)
            by_root.setdefault(root, []).append(override)
            allowed.append(override)
        edited = dict(config)
        for root, own in by_root.items():
            before = {root: config[root]} if root in config else {}
            key = repr(before), *((each.type, each.key_or_group, repr(each._value)) for each in own)
            if has_interpolation(key) and any(map(_follows_interpolations, own)):
                return _applied(config, allowed)
            if key not in self._edits:
                self._edits[key] = _applied(before, own)
            edited |= self._edits[key]
            if root not in self._edits[key]:
                edited.pop(root, None)
        return edited


def _follows_interpolations(override: Override) -> bool:
    return "." in override.key_or_group or override.is_add() or override.is_delete()


def _applied(config: Config, overrides: Sequence[Override]) -> Config:
    with plain_errors():
        node = OmegaConf.create(config)
        OmegaConf.set_struct(node, True)
        for override in overrides:
            try:
                ConfigLoaderImpl._apply_overrides_to_config([override], node)
            except (TypeError, ValueError, LookupError) as error:  # such as a name where a list needs an index
                raise InputError(f"Hydra cannot apply `{override.input_line}`: {str(error).splitlines()[0]}.") from None
    edited: Any = OmegaConf.to_container(node)
    return dict(edited)
