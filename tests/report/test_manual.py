from pathlib import Path

import numpy as np

from tests.test_manual import examples, run_example


def test_the_report_pages_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    rows = [f"{name},{rng.normal(bill):.3f}" for _ in range(100) for name, bill in (("Adelie", 38), ("Gentoo", 40))]
    Path("penguins.csv").write_text("\n".join(["species,bill", *rows]))
    Path("new.csv").write_text("\n".join(["bill", *map(str, range(50, 90))]))
    for code in examples("docs/report.md"):
        run_example(code)
    printed = capsys.readouterr().out
    assert Path("runs/penguins/report.html").exists()
    for words in "most of all in bill", "receipt gives away", "most of all in age", "50 a near copy", "bias² 0.":
        assert words in printed
