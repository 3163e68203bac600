"""Check the links, command lines and rule names in the Markdown files."""

import re
import shlex

import pytest
from snakemake.cli import get_argument_parser
from support import ROOT

from albumevents import cli
from albumevents.config import Settings
from albumevents.pipeline.stages import STAGES

PAGES = sorted(
    path for pattern in ("*.md", "docs/*.md", "config/*.md") for path in ROOT.glob(pattern)
)
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
DEFAULTS = Settings().model_dump()
SETTING_KEYS = {*DEFAULTS, *(f"flickr.{key}" for key in DEFAULTS["flickr"])}
RULE_NAMES = set(STAGES).union(
    *(
        re.findall(r"^ *rule (\w+):", path.read_text(), re.M)
        for path in (ROOT / "Snakefile", *ROOT.glob("workflow/rules/*.smk"))
    )
)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            yield link


def list_commands(page):
    """Return the `albumevents` arguments of each shell line, and of inline code with `--config`."""
    lines = re.findall(r"`([^`\n]* --config \w+=[^`\n]*)`", read_prose(page))
    for language, code in CODE_BLOCK.findall(page.read_text()):
        lines += code.splitlines() if language == "sh" else []
    commands = []
    for line in lines:
        match shlex.split(line, comments=True):
            case ["albumevents", *arguments]:
                commands.append(arguments)
            case ["snakemake", *arguments]:
                commands.append(["run", *arguments])
            case ["make", "run", variable]:
                commands.append(["run", *shlex.split(variable.removeprefix("ARGS="))])
    return commands


def find_unknown_names(arguments):
    """Return the unknown settings and targets in `arguments`. Invalid syntax raises SystemExit."""
    if arguments[0] != "run":
        options = cli._build_parser().parse_args(arguments)
        return {key for key, _ in getattr(options, "set", [])} - SETTING_KEYS
    options = get_argument_parser().parse_args(
        [word for word in arguments[1:] if word != "--brief"]
    )
    keys = {setting.partition("=")[0] for setting in options.config or []}
    targets = {name for name in (*options.targets, *(options.forcerun or [])) if "/" not in name}
    return (keys - SETTING_KEYS) | (targets - RULE_NAMES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page_has_valid_links_and_commands(page):
    assert list(find_broken_links(page)) == []
    for arguments in list_commands(page):
        assert find_unknown_names(arguments) == set(), arguments


def test_page_checks_detect_invalid_links_and_commands(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `title`\n[a](#a-title) [b](#absent) [c](absent.md)\n```sh\n"
        'make run ARGS="galery --config fotos=x"\n'
        "albumevents annotate --set flickr.user=x\n"
        "albumevents annotate --absent\n```\n"
    )
    assert list(find_broken_links(page)) == ["#absent", "absent.md"]
    run_command, set_command, invalid_command = list_commands(page)
    assert find_unknown_names(run_command) == {"galery", "fotos"}
    assert find_unknown_names(set_command) == {"flickr.user"}
    with pytest.raises(SystemExit):
        find_unknown_names(invalid_command)


def test_workflow_page_names_every_stage_and_only_existing_rules():
    text = (ROOT / "docs/workflow.md").read_text()
    assert set(STAGES) <= set(re.findall(r"`(\w+)`", text))
    cells = re.findall(r"^\|[^|]+\|([^|]+\|[^|]+)\|[^|\n]+\|$", text, re.M)
    assert (
        {"scan_photos", "train_coarse"} < set(re.findall(r"`(\w+)`", " ".join(cells))) <= RULE_NAMES
    )
