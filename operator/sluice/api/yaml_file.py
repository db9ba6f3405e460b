"""Reads the YAML files that people write, with errors that name the line."""

from pathlib import Path
from typing import Any

import yaml


class Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would let the last of two equal keys win in silence."""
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


def documents(path: Path, loader: type[Loader] = Loader) -> list[Any]:
    """Those that are not empty. A bad file raises ValueError."""
    return parse(text(path), loader)


def text(path: Path) -> str:
    """Decoded as YAML prescribes. A bad file raises ValueError."""
    try:
        content = path.read_bytes()
        return content.decode(yaml.reader.Reader(content).encoding).removeprefix("\ufeff")
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"is not UTF-8 text: {error.reason} at offset {error.position}") from error


def parse(content: str, loader: type[Loader] = Loader) -> list[Any]:
    try:
        return [each for each in yaml.load_all(content, loader) if each is not None]
    except RecursionError:
        raise ValueError("is nested too deeply") from None
    except yaml.MarkedYAMLError as error:
        where = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        since = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        raise ValueError(f"{where}invalid YAML: {error.problem}{since}") from error
    except yaml.reader.ReaderError as error:
        raise ValueError(f"invalid YAML: {error.reason} at offset {error.position}") from error
