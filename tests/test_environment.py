"""The declared Python version and dependencies, which no test installs."""

import tomllib

import pytest
import yaml
from packaging.requirements import Requirement
from support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_conda_environment_matches_pyproject():
    environment = yaml.safe_load((ROOT / "envs/albumevents.yaml").read_text())
    python_version = (ROOT / ".python-version").read_text().strip()
    extras = PROJECT["optional-dependencies"]
    expected = sorted(
        requirement
        for requirement in PROJECT["dependencies"] + extras["gpu"] + extras["research"]
        if Requirement(requirement).name not in ("albumevents", "snakemake")
    )
    assert PROJECT["requires-python"] == f">={python_version}"
    assert environment["channels"] == ["conda-forge"]
    python, pip, pip_section = environment["dependencies"]
    assert (python, pip) == (f"python={python_version}", "pip")
    assert sorted(pip_section["pip"]) == expected


@pytest.mark.parametrize(
    ("python_version", "system", "machine", "expected_runtimes"),
    [
        ("3.14", "linux", "x86_64", {"onnxruntime", "openvino"}),
        ("3.14", "linux", "aarch64", {"onnxruntime"}),
        ("3.14", "darwin", "arm64", {"onnxruntime"}),
        ("3.15", "linux", "x86_64", {"openvino"}),
        ("3.15", "linux", "aarch64", {"openvino"}),
        ("3.15", "darwin", "arm64", {"openvino"}),
    ],
)
def test_markers_select_a_cpu_runtime(python_version, system, machine, expected_runtimes):
    target = {"python_version": python_version, "sys_platform": system, "platform_machine": machine}
    selected_packages = {
        requirement.name
        for requirement in map(Requirement, PROJECT["dependencies"])
        if not requirement.marker or requirement.marker.evaluate(target)
    }
    assert selected_packages & {"onnxruntime", "openvino"} == expected_runtimes
