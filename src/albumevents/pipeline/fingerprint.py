"""Decide whether a job is current, from one digest of its parameters, inputs and code.

A job that succeeds writes its fingerprint to a marker file. Code is digested as a syntax tree, so
comments, docstrings and formatting are not part of it.
"""

import ast
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from albumevents.storage.file_manifests import is_file_manifest_valid
from albumevents.storage.files import compute_digest, write_text
from albumevents.storage.layout import MARKERS
from albumevents.storage.user_cache import get_cache_directory

PACKAGE = Path(__file__).parents[1]
# These modules decide no result, so a change to one of them reruns nothing.
INFRASTRUCTURE = re.compile(
    rf"{PACKAGE.name}\.(concurrency|config|errors|extras|pipeline|privacy|progress|retry|workers|workflow"
    r"|storage(?!\.(arrays|spreadsheet|tables))|recognition\.encoding_order)\b"
)
DATA_FILE_REFERENCE = re.compile(r'\(__file__\)\.with_name\("([\w.]+)"\)')
SOURCE_SUFFIXES = {".py", ".yaml", ".html", ".css", ".js"}
SOURCE_CACHE_VERSION = 1
MAX_CACHED_SOURCES = 2000


def compute_fingerprint(
    parameters: Mapping[str, object], inputs: Sequence[str], code_digest: str
) -> str:
    """Digest a job's JSON `parameters`, the identifiers of its `inputs`, and its code."""
    return compute_digest(json.dumps([parameters, inputs, code_digest]))


def is_job_current(results: Path, job: str, fingerprint: str, manifest: str | None = None) -> bool:
    """Return True if `job` last succeeded with `fingerprint`.

    `manifest` is an output, relative to `results`, that lists files which must still exist.
    """
    with suppress(OSError):
        if (results / MARKERS / job).read_bytes() == fingerprint.encode():
            return not manifest or is_file_manifest_valid(results / manifest)
    return False


def invalidate_job(results: Path, job: str) -> None:
    """Make the next run repeat `job`."""
    (results / MARKERS / job).unlink(missing_ok=True)


class SourceSummary(NamedTuple):
    digest: str
    imports: list[str]
    """The dotted names that the source imports from this package."""


def digest_script(script: Path) -> str:
    """Digest `script` and the modules of this package that it imports, directly or not."""
    summary = _summarise_file(script)
    return _digest_with_imports(summary)


def digest_function(function: Callable[..., object]) -> str:
    """Digest a top-level `function`, the definitions it uses in its module, and their imports."""
    source = PACKAGE.parent.joinpath(*function.__module__.split(".")).with_suffix(".py")
    nodes = find_definitions(_parse_source(source.read_bytes()), function.__name__)
    return _digest_with_imports(_summarise_tree(ast.Module(nodes, [])))


def digest_directory(name: str) -> str:
    """Digest the files in the directory `name` of this package, which no module imports."""
    return compute_digest(
        [path.read_text("utf-8") for path in sorted((PACKAGE / name).glob("[!.]*"))]
    )


def digest_package() -> str:
    """Digest the text of all code and data in the package, for provenance. It reruns nothing."""
    files = {
        path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8")
        for path in PACKAGE.rglob("[!.]*")
        if path.suffix in SOURCE_SUFFIXES and not path.is_relative_to(PACKAGE / "snakefiles")
    }
    return compute_digest(files)


def find_definitions(module: ast.Module, name: str) -> list[ast.stmt]:
    """Return the top-level statement that defines `name`, and those that it refers to."""
    definitions: dict[str, ast.stmt] = {}
    for node in module.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            definitions[node.name] = node
        elif isinstance(node, ast.AnnAssign):
            definitions[ast.unparse(node.target)] = node
        elif isinstance(node, ast.Assign):
            definitions |= {
                target.id: node for target in node.targets if isinstance(target, ast.Name)
            }
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                definitions[alias.asname or alias.name] = ast.ImportFrom(node.module, [alias], 0)
    used_definitions: dict[str, ast.stmt] = {}
    pending = [name]
    while pending:
        if (name := pending.pop()) in definitions and name not in used_definitions:
            used_definitions[name] = definitions[name]
            pending += [
                node.id for node in ast.walk(used_definitions[name]) if isinstance(node, ast.Name)
            ]
    return list(used_definitions.values())


def _digest_with_imports(summary: SourceSummary) -> str:
    cache_size = len(summaries := _load_source_cache())
    modules: set[Path] = set()
    pending = list(summary.imports)
    while pending:
        if (module := _find_module(pending.pop())) and module not in modules:
            modules.add(module)
            pending += _summarise_file(module).imports
    files = [path for module in modules for path in (module, *_find_data_files(module))]
    digests = sorted(_summarise_file(path).digest for path in files)
    if len(summaries) > cache_size:
        with suppress(OSError):  # The cache is optional.
            newest_summaries = dict(list(summaries.items())[-MAX_CACHED_SOURCES:])
            write_text(json.dumps(newest_summaries), _get_source_cache_path())
    return compute_digest([summary.digest, digests])


@cache
def _find_module(name: str) -> Path | None:
    path = PACKAGE.parent / f"{name.replace('.', '/')}.py"
    return path if not INFRASTRUCTURE.match(name) and path.is_file() else None


@cache
def _find_data_files(module: Path) -> list[Path]:
    """Return the data files that are named after `module`, or that it opens with `with_name`."""
    names = DATA_FILE_REFERENCE.findall(module.read_text("utf-8"))
    files = {*module.parent.glob(f"{module.stem}.*"), *map(module.with_name, names)}
    return [path for path in files if path.suffix in (".yaml", ".parquet") and path.is_file()]


@cache
def _summarise_file(path: Path) -> SourceSummary:
    """Summarise a source file, cached by content: parsing the package takes about a second."""
    content = path.read_bytes()
    key, summaries = hashlib.sha256(content).hexdigest(), _load_source_cache()
    if key not in summaries:
        if path.suffix == ".py":
            summaries[key] = _summarise_tree(_parse_source(content))
        elif path.suffix == ".yaml":
            summaries[key] = SourceSummary(compute_digest(repr(yaml.safe_load(content))), [])
        else:
            summaries[key] = SourceSummary(key, [])
    return summaries[key]


@cache
def _load_source_cache() -> dict[str, SourceSummary]:
    with suppress(OSError, ValueError, TypeError, AttributeError):
        stored = json.loads(_get_source_cache_path().read_bytes())
        return {key: SourceSummary(*fields) for key, fields in stored.items()}
    return {}


def _get_source_cache_path() -> Path:
    return get_cache_directory() / f"source-digests-{SOURCE_CACHE_VERSION}.json"


@cache
def _parse_source(content: bytes) -> ast.Module:
    """Parse Python source, and remove its docstrings."""
    module = ast.parse(content)
    for node in ast.walk(module):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not _is_docstring(statement)]
    return module


def _is_docstring(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant(str())):
            return True
    return False


def _summarise_tree(module: ast.Module) -> SourceSummary:
    names = {name for name in _find_imports(module) if name.startswith(f"{PACKAGE.name}.")}
    return SourceSummary(compute_digest(ast.unparse(module)), sorted(names))


def _find_imports(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
