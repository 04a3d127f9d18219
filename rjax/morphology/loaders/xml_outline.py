"""What MuJoCo's parser does not report about a robot file: its elements and their line numbers.

Only MuJoCo decides whether a file is valid, so a syntax error is not an error here.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from lxml import etree

from rjax.errors import InputError

type Element = etree._Element

# MuJoCo's parser needs time quadratic in these, and no supported robot exceeds them.
MAX_COPY_COUNT = 2048
MAX_GENERATED_ELEMENT_COUNT = 10_000
_MAX_FILE_DEPTH = 32


class _Visit(NamedTuple):
    element: Element
    paths: tuple[Path, ...]  # the chain of files from the main one to that of `element`
    model_root: Element  # the root of the model that declares the assets of `element`
    copy_count: int
    is_generated: bool


def read_xml_outline(path: Path) -> Element:
    """Returns the root element of the file at `path`, or an empty one if it has none."""
    parser = etree.XMLParser(
        recover=True, huge_tree=True, resolve_entities=False, remove_comments=True, remove_pis=True
    )
    try:
        root = etree.fromstring(path.read_bytes(), parser)
    except (OSError, etree.XMLSyntaxError):
        root = None
    return etree.Element("empty") if root is None else root


def get_tag(element: Element) -> str:
    """Returns the tag of `element` without its namespace."""
    return str(element.tag).rpartition("}")[2]


def check_expansion(name: str, path: Path, root: Element) -> None:
    """Raises `InputError` if an MJCF file refers to itself, or generates too many elements."""
    pending = [_Visit(root, (path,), root, copy_count=1, is_generated=False)]
    generated_count, included_paths = 0, set()
    while pending:
        visit = pending.pop()
        element, tag = visit.element, get_tag(visit.element)
        location = (
            f"'{name}' cannot be loaded: at line {element.sourceline} of '{visit.paths[-1].name}',"
        )
        if tag in ("replicate", "composite", "flexcomp"):
            copy_count = visit.copy_count * _parse_copy_count(element)
            if copy_count > MAX_COPY_COUNT:
                raise InputError(
                    f"{location} <{tag}> makes {copy_count:,.0f} copies, and rjax supports at most "
                    f"{MAX_COPY_COUNT:,}."
                )
            visit = visit._replace(copy_count=int(copy_count), is_generated=True)
        generated_count += visit.copy_count if visit.is_generated else 0
        if generated_count > MAX_GENERATED_ELEMENT_COUNT:
            raise InputError(
                f"{location} its replicated and attached models exceed "
                f"{MAX_GENERATED_ELEMENT_COUNT:,} elements, the most that rjax supports."
            )
        pending += [visit._replace(element=child) for child in element.iterchildren(etree.Element)]
        if tag == "attach":
            pending += _visit_attached_elements(visit)
        elif tag in ("include", "model") and (file_visit := _visit_file(visit, element)):
            file_path = file_visit.paths[-1]
            if len(visit.paths) > _MAX_FILE_DEPTH or any(map(file_path.samefile, visit.paths)):
                raise InputError(f"{location} <{tag}> makes '{file_path.name}' contain itself.")
            if file_visit.is_generated or file_path.resolve() not in included_paths:
                included_paths.add(file_path.resolve())  # MuJoCo rejects a repeated include.
                pending.append(file_visit)


def _parse_copy_count(element: Element) -> float:
    try:
        return math.prod(max(1.0, float(word)) for word in element.get("count", "").split())
    except ValueError:
        return 1


def _visit_file(visit: _Visit, reference: Element) -> _Visit | None:
    """Returns the root of the file that an <include> or a <model> names, if that exists."""
    for referring_path in reversed(visit.paths):
        path = referring_path.parent / reference.get("file", "")
        if path.is_file():
            root = read_xml_outline(path)
            visit = visit._replace(element=root, paths=(*visit.paths, path))
            is_model = get_tag(reference) == "model"
            return visit._replace(model_root=root, is_generated=True) if is_model else visit
    return None


def _visit_attached_elements(visit: _Visit) -> Iterator[_Visit]:
    """Yields the subtree that an <attach> copies, from another model or from its own."""
    model_name, body_name = visit.element.get("model"), visit.element.get("body")
    if model_name is None:
        sources = [visit._replace(element=visit.model_root, is_generated=True)]
    else:
        declarations = visit.model_root.iter("{*}model")
        sources = [
            source
            for declaration in declarations
            if declaration.get("name", model_name) == model_name
            and (source := _visit_file(visit, declaration))
        ][:1]
    subtree_name = body_name or visit.element.get("frame")
    for source in sources:
        candidates = source.element.iter("{*}body", "{*}frame")
        subtrees = [
            each for each in candidates if subtree_name and each.get("name") == subtree_name
        ]
        yield source._replace(element=subtrees[0]) if subtrees else source
