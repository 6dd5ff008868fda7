"""Telling an edit from two fingerprints: what the study's own code has changed is none, nor is a new choice."""

from collections import defaultdict, deque
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from simstudy.engine.digests import short
from simstudy.engine.fingerprint import Graph, Link, last_name

Place = tuple[str, ...]  # a variable's name, then the attributes or keys that lead from it

_ABSENT = ""


class Write(NamedTuple):
    """The study's code took a place from one value to another, by their digests. With none, it keeps changing it."""

    place: Place
    before: str | None = None
    after: str | None = None


@dataclass(frozen=True)
class Change:
    """One difference between two fingerprints, inside the function or class `within`."""

    within: str
    place: Place  # empty for that code itself
    before: str
    after: str
    others: frozenset[str] | None = None  # for an entry that one side of a lookup table lacks, the keys that both have
    named: frozenset[str] = frozenset()  # and the keys that the code spells out

    def __str__(self) -> str:
        variable = self.place[0].rstrip("=").lstrip(".") if self.place else ""
        return f"`{variable}` in `{self.within}`" if variable.isidentifier() else f"`{self.within}`"


class Writes:
    """What is known of the changes that a study's code makes outside itself, to a cache or an estimator, say."""

    def __init__(self, writes: Iterable[Sequence[Any]]) -> None:
        self._restless: set[Place] = set()
        self._growing: set[Place] = set()
        self._steps: dict[Place, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for names, before, after in writes:
            place = tuple(names)
            if before is None:
                self._restless.add(place)
            else:
                self._steps[place][before].add(after)
                self._steps[place][after].add(before)
            if not before:
                self._growing.add(place[:-1])

    def _leads(self, change: Change) -> bool:
        """Whether the code's own steps lead from the one value to the other."""
        reached, waiting, steps = set(), [change.before], self._steps[change.place]
        while waiting:
            reached.add(value := waiting.pop())
            waiting += steps[value] - reached
        return change.after in reached

    def is_edit(self, change: Change, levels: Container[str]) -> bool:
        """`levels` are a cell's settings as text, by which the code may pick from a table."""
        place = change.place
        if any(place[: length + 1] in self._restless for length in range(len(place))):
            return False
        if place in self._steps:
            return not self._leads(change)
        if _ABSENT not in (change.before, change.after) or place[-1] in change.named:
            return True
        if len(place) > 1 and place[:-1] in self._growing:
            return False
        picked = (key in change.named or key in levels for key in change.others or ())
        return place[-1] in levels or not any(picked)


def changes(old: Graph, new: Graph, role: str) -> Iterator[Change]:
    """Where two fingerprints differ, from a root or a global variable that both have."""
    if role in old["roots"]:
        left, right, place = old["roots"][role], new["roots"][role], (f"({role})",)
    else:
        (left, *place), (right, *_) = old["variables"][role], new["variables"][role]
    seen = set()
    waiting: deque[tuple[Link, Link, str, Place]] = deque([(left, right, last_name(role), tuple(place))])
    while waiting:
        left, right, within, at = waiting.popleft()
        if isinstance(left, str) or isinstance(right, str):
            if left != right:
                yield Change(within, at, _value(old, left), _value(new, right))
        elif (left, right) not in seen:
            seen.add((left, right))
            before, after = old["nodes"][left], new["nodes"][right]
            if "name" in before and "name" in after:
                within = within if after["name"] == "<lambda>" else after["name"]
                at = (f"({after['name']})",) if "named" in after else ()
            if before["digest"] != after["digest"]:
                yield Change(within, at, _value(old, left), _value(new, right))
                continue
            shared = frozenset(before["parts"].keys() & after["parts"].keys())
            others = shared if "named" in before and "named" in after else None
            named = frozenset([*before.get("named", ()), *after.get("named", ())])
            for key in before["parts"] | after["parts"]:
                first, second = before["parts"].get(key, _ABSENT), after["parts"].get(key, _ABSENT)
                if key in shared:
                    waiting.append((first, second, within, (*at, key)))
                else:
                    yield Change(within, (*at, key), _value(old, first), _value(new, second), others, named)


def _value(graph: Graph, link: Link) -> str:
    """A digest of all that a link leads to, wherever in its graph that lies."""
    if isinstance(link, str):
        return link
    positions, order, texts = {link: 0}, [link], []
    for position in order:
        node = graph["nodes"][position]
        for part in node["parts"].values():
            if not isinstance(part, str) and part not in positions:
                positions[part] = len(order)
                order.append(part)
        texts.append((node["digest"], [(key, positions.get(part, part)) for key, part in node["parts"].items()]))
    return short(repr(texts))


def writes(before: Graph, after: Graph, earlier: Collection[Write] = ()) -> set[Write]:
    """What running the code changed. It keeps changing a place that an `earlier` block left otherwise."""
    found = [each for role in before["roots"] for each in changes(before, after, role) if each.place]
    restless = {
        Write(each.place)
        for each in found
        for old in earlier
        if each.place[: len(old.place)] == old.place and each.after != old.after
    }
    return {Write(each.place, each.before, each.after) for each in found} | restless
