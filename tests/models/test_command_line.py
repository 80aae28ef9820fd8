"""The commands `doctor` and `demo`, and the help of every command."""

import json
import subprocess
import sys

import pytest


def test_argument_parsing_imports_no_large_library():
    code = "import sys; from transnormal2_core import cli; cli.parse_arguments(['doctor']); print(*sys.modules)"
    module_names = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"numpy", "torch", "bpy", "OpenImageIO"} & set(module_names)


@pytest.mark.parametrize(
    "command", ["check", "demo", "doctor", "evaluate", "generate", "pack", "predict", "study", "train"]
)
def test_subcommand_help_contains_example(cli, capsys, command):
    with pytest.raises(SystemExit):
        cli(command, "--help")
    assert f"  transnormal2 {command}" in capsys.readouterr().out


def test_doctor_reports_install_command_for_missing_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "submitit", None)
    status, output = cli("doctor")
    assert status == 0
    assert "ok       model lite: lite on " in output
    assert (
        "missing  extra slurm: submitit is not installed. In the project's directory, run: pip install '.[slurm]'"
        in output
    )


def test_demo_writes_report_with_glass_error_below_25_degrees(cli, tmp_path):
    pytest.importorskip("bpy")
    assert cli("demo", "--out", tmp_path)[0] == 0
    assert (tmp_path / "report.html").read_text().count("<img") == 16
    regions = json.loads((tmp_path / "metrics.json").read_text())["regions"]
    assert regions["transparent"]["mean"] < 25  # A constant prediction scores about 46.
