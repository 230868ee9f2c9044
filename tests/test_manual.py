"""The README's and the command-line page's examples run as written, and the README's links lead somewhere."""

import re
from pathlib import Path

from tests.tasks.images import write_folder

ROOT = Path(__file__).parents[1]


def run_example(page, capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    exec(compile(code, page, "exec"), {})
    return capsys.readouterr().out


def test_the_readmes_example_learns(capsys):
    assert float(run_example("README.md", capsys).removeprefix("accuracy")) > 0.95


def test_the_command_line_pages_example(tmp_path, monkeypatch, capsys):
    write_folder(tmp_path / "data", ".gz")
    monkeypatch.chdir(tmp_path)
    labels, *_, accuracy = run_example("docs/command-line.md", capsys).splitlines()
    assert labels == "[1 1 1 1 1]"
    assert float(accuracy) > 0.9


def test_the_readmes_links():
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []
