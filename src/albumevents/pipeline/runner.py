"""Run one stage or a sequence of them, and describe a stage for its fingerprint."""

import json
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from albumevents.pipeline.artifacts import Artifacts
from albumevents.pipeline.context import RunContext, to_json
from albumevents.pipeline.stages import STAGES, Stage


def run_stage(name: str, context: RunContext, artifacts: Artifacts) -> bool:
    """Run the stage `name`. Return False if a transient failure means that it must be repeated."""
    artifacts.is_provisional = False
    STAGES[name].function(context, artifacts)
    return not artifacts.is_provisional


def run_pipeline(context: RunContext, artifacts: Artifacts, names: Iterable[str]) -> None:
    """Run those of the stages `names` that the run has, in this process and in table order."""
    requested = {STAGES[name].name for name in names}
    for stage in get_enabled_stages(context):
        if stage.name in requested:
            run_stage(stage.name, context, artifacts)


def get_enabled_stages(context: RunContext) -> list[Stage]:
    """Return the stages that a run with `context` has, in execution order."""
    return [stage for stage in STAGES.values() if stage.condition(context)]


def get_upstream_stages(name: str) -> list[str]:
    """Return the names of the stages whose outputs the stage `name` needs, directly or not."""
    required_artifacts = {artifact.name for artifact in STAGES[name].inputs}
    upstream = []
    for stage in reversed(list(STAGES.values())[: list(STAGES).index(name)]):
        if required_artifacts & {artifact.name for artifact in stage.outputs}:
            required_artifacts |= {artifact.name for artifact in stage.inputs}
            upstream.append(stage.name)
    return upstream[::-1]


def get_parameters(stage: Stage, context: RunContext) -> dict[str, Any]:
    """Return the JSON values of the settings and context attributes that rerun `stage`."""
    values = {key: getattr(context.settings, key) for key in stage.setting_keys}
    values |= {key: attrgetter(key)(context) for key in stage.context_keys}
    parameters: dict[str, Any] = json.loads(to_json(values))
    return parameters


def digest_stage_code(stage: Stage) -> str:
    """Digest the function of `stage`, the modules that it imports, and its data files."""
    from albumevents.pipeline.fingerprint import digest_directory, digest_function

    data_digest = digest_directory(stage.data_directory) if stage.data_directory else ""
    return digest_function(stage.function) + data_digest
