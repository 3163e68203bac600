"""Let an ablation share each stage that its settings leave unchanged.

A stage's files have a `{variant}` in their names. It is empty for the base run. For an ablation it
is empty too if the job's parameters and inputs are the base run's, and otherwise their digest.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from albumevents.pipeline.context import RunContext
from albumevents.storage.files import compute_digest

VARIANT = r"(\.[0-9a-f]{16})?"
BASE = "_base"
"""The base run's `{ablation}`, which no ablation can be named."""


class Wildcards(dict[str, str]):
    """A substitute for Snakemake's wildcards, to evaluate a job's inputs for another run."""

    __getattr__ = dict.__getitem__


class VariantRule(NamedTuple):
    """A rule whose jobs have variants."""

    outputs: Callable[[], Iterable[str]]
    """The rule's patterns, under the results directory."""
    describe: Callable[[Wildcards], object]
    """A job's parameters and inputs."""


class Variants:
    """Resolves the `{variant}` of each file, for the base run and its ablations."""

    def __init__(self, base: RunContext, results: PurePath) -> None:
        self.rules: dict[str, VariantRule] = {}
        self._results = results
        self._runs = {"": base, BASE: base, **base.ablations}
        self._variant_by_path: dict[tuple[str, str], str] = {}

    def get_run(self, wildcards: Mapping[str, str]) -> RunContext:
        """Return the context of a run that needs the job with these `wildcards`."""
        return self._runs[_get_run_key(wildcards)]

    def get_file(self, pattern: str, wildcards: Mapping[str, str], **overrides: object) -> str:
        """Return the file of `pattern` that the job with `wildcards` reads."""
        values, key = {**wildcards, **overrides, "variant": ""}, _get_run_key(wildcards)
        if key:
            path = str(PurePath(pattern.format(**values)).relative_to(self._results))
            if (path, key) not in self._variant_by_path:
                self._variant_by_path[path, key] = self._compute_variant(path, key)
            values["variant"] = self._variant_by_path[path, key]
        return pattern.format(**values)

    def _compute_variant(self, path: str, key: str) -> str:
        producers = [
            (name, match.groupdict())
            for name, rule in self.rules.items()
            for pattern in rule.outputs()
            if (match := _match_pattern(pattern.replace("{variant}", ""), path))
        ]
        # `fine-time` also matches `fine-{view}`.
        name, values = min(producers, key=lambda producer: len(producer[1]))
        base, ablated = (self.rules[name].describe(Wildcards(values, variant=k)) for k in ("", key))
        variant = "" if ablated == base else f".{compute_digest([name, values, ablated])}"
        self._runs.setdefault(variant, self._runs[key])
        return variant


@dataclass(frozen=True)
class VariantFile:
    """The input function for a file that has variants. Its own rule declares its `pattern`."""

    variants: Variants
    pattern: str

    def __call__(self, wildcards: Any) -> str:
        return self.variants.get_file(self.pattern, wildcards)


def _get_run_key(wildcards: Mapping[str, str]) -> str:
    values = dict(wildcards)
    return values.get("ablation") or values.get("variant", "")


def _match_pattern(pattern: str, path: str) -> re.Match[str] | None:
    return re.fullmatch(re.sub(r"\\{(\w+)\\}", r"(?P<\1>[^./]+)", re.escape(pattern)), path)
