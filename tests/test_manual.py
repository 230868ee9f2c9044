"""The manual's examples run as written, and the README's links lead somewhere."""

import re
from pathlib import Path

import numpy as np

from rushlight import load_run, tasks

ROOT = Path(__file__).parents[1]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def run_example(code):
    names = {}
    exec(compile(code, "example", "exec"), names)
    return names


def test_the_readmes_example_learns(capsys):
    (code,) = examples("README.md")
    run_example(code)
    assert float(capsys.readouterr().out.removeprefix("accuracy")) > 0.95


def test_the_performance_pages_example(capsys):
    (code,) = examples("docs/performance.md")
    run_example(code)
    assert "product in tiles" in capsys.readouterr().out


def test_the_command_line_pages_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = [f"{name},{rng.normal(bill):.2f}" for _ in range(100) for name, bill in (("Adelie", 38), ("Gentoo", 48))]
    Path("penguins.csv").write_text("\n".join(["species,bill", *rows]))
    Path("new.csv").write_text("bill\n47.5\n38.5\n")
    factory, training = examples("docs/command-line.md")
    run = run_example(training)["run"]
    assert list(run.predict("new.csv")) == ["Gentoo", "Adelie"]
    assert run.evaluate()["accuracy"] > 0.9

    Path("net.py").write_text(factory)
    tasks.train("penguins.csv", "runs/own", target="species", model="net.py:build", epochs=30)
    assert list(load_run("runs/own", trust_code=True).predict("new.csv")) == ["Gentoo", "Adelie"]


def test_the_readmes_links():
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []
