"""Reads the YAML files that people write, with errors that name the line."""

from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from sluice.api import limits
from sluice.api.limits import MAX_ALIASED_CHARACTERS, MAX_SETTINGS_BYTES, MAX_YAML_DEPTH


class Loader(yaml.SafeLoader):
    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        # The characters and the depth of each finished node, as if its aliases were written out.
        self._extents: dict[yaml.Node, tuple[int, int]] = {}
        self._aliased = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Limits depth and aliases. An alias is cheap to load, but whoever walks the result visits all of it."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        node: Any = super().compose_node(parent, index)
        problem = None
        if not isinstance(event, yaml.AliasEvent):
            self._extents[node] = _, depth = self._extent(node)
            if depth > MAX_YAML_DEPTH:
                problem = f"it is nested too deeply: {MAX_YAML_DEPTH} levels is the limit"
        elif node not in self._extents:
            problem = f"the alias *{event.anchor} is inside its own anchor"
        else:
            self._aliased += self._extents[node][0]
            if self._aliased > MAX_ALIASED_CHARACTERS:
                problem = (
                    f"aliases expand to more than {MAX_ALIASED_CHARACTERS:,} characters, which is the limit"
                )
        if problem:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
        return node

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        """Each node counts two characters for its brackets or separators, so that an empty one is not free."""
        if isinstance(node, yaml.ScalarNode):
            return 2 + len(node.value), 0
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        extents = [self._extents[child] for child in children]
        return 2 + sum(size for size, _ in extents), 1 + max((depth for _, depth in extents), default=0)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuses a repeated key, where PyYAML would silently keep the last value."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return node


class TextLoader(Loader):
    """Leaves scalars as they were typed, so that `1.10` and `no` can be label values."""


for _tag in ("bool", "int", "float", "timestamp"):
    TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def text(path: Path, most: int = MAX_SETTINGS_BYTES) -> str:
    """Returns a file's text, decoded as YAML prescribes. Raises ValueError, also beyond `most` bytes."""
    content = limits.read_file(path, most)
    try:
        return content.decode(yaml.reader.Reader(content).encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise ValueError(f"is not UTF-8 text: {error.reason} at offset {error.start}") from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"is not UTF-8 text: {error.reason} at offset {error.position}") from error


def parse(content: str, loader: type[Loader] = Loader) -> list[Any]:
    """Returns the documents that are not empty. Raises ValueError."""
    try:
        return [each for each in yaml.load_all(content, loader) if each is not None]
    except RecursionError:
        raise ValueError(f"is nested too deeply: {MAX_YAML_DEPTH} levels is the limit") from None
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        since = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        raise ValueError(f"{where}invalid YAML: {error.problem}{since}") from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"invalid YAML: {error.reason} at offset {error.position}") from error
