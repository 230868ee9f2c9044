import json

import pytest
from typer.testing import CliRunner

import rushlight
from rushlight.cli.commands import app
from rushlight.report import diagnose_run
from rushlight.tasks import TaskError, train
from rushlight.train import Run
from tests.report.test_assembly import COLUMN, UNHURRIED, Page, write_table

OPTIONS = {"target": "label", "model": "linear", "epochs": 6, "lr": 0.1, "progress": False}


def command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)])


def interrupted(tmp_path, monkeypatch, epochs, **options):
    learn = Run._learn

    def until(run):
        if run.epoch == epochs:
            raise KeyboardInterrupt
        learn(run)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "_learn", until)
        train(write_table(tmp_path / "data.csv", count=600), tmp_path / "run", **OPTIONS | options)
    return tmp_path / "run"


def test_a_run_that_overflowed_is_told_why(tmp_path):
    data, run = write_table(tmp_path / "data.csv", count=600), tmp_path / "run"
    options = "--target", COLUMN, "--model", "mlp", "--optimizer", "sgd", "--epochs", 3
    failed = command("train", data, "--out", run, "--lr", 1e6, *options)
    assert failed.exit_code == 1 and f"rushlight diagnose {run}" in failed.stderr
    found = json.loads(command("diagnose", run, "--json", "--seconds", 1e9).stdout)
    evidence = {each["kind"]: each["evidence"] for each in found["findings"]}
    assert list(evidence) == ["rate_too_high", "non_finite"] and "It began in" in evidence["non_finite"]
    assert "stopped on a value that was not finite" in found["verdict"] and (run / "report.html").exists()
    assert command("train", data, "--out", run, "--overwrite", *options).exit_code == 0
    assert not (run / "failure.txt").exists()


def test_an_interrupted_run_is_measured_at_its_checkpoint_and_can_still_resume(tmp_path, monkeypatch):
    run = interrupted(tmp_path, monkeypatch, 4)
    before = {file.name: file.read_bytes() for file in run.iterdir()}
    report = diagnose_run(run, seconds=UNHURRIED)
    checkpoint = rushlight.train.load_checkpoint(run)
    step = checkpoint["position"]["step"]
    assert report.verdict == f"No fault found. The run is unfinished: this is its checkpoint of step {step}."
    assert report.skipped == {} and "article" in Page(report.html()).tags
    last = checkpoint["history"][-1]["val_loss"]
    assert report.measurements["generalisation_gap"].val == pytest.approx(last, rel=1e-4)
    assert {file.name: file.read_bytes() for file in run.iterdir()} == before
    with pytest.raises(TaskError, match="unfinished"):
        rushlight.load_run(run)
    assert train(tmp_path / "data.csv", run, resume=True, progress=False).description["result"]


def test_without_a_checkpoint_the_initial_model_is_checked(tmp_path, monkeypatch):
    report = diagnose_run(interrupted(tmp_path, monkeypatch, 0, lr=1e-9), seconds=UNHURRIED)
    assert report.findings[0].kind == "rate_too_low" and report.verdict.endswith("this is its initial model.")


def test_weights_that_the_run_did_not_keep_are_not_made_up(tmp_path, monkeypatch):
    earlier = train(write_table(tmp_path / "old.csv"), tmp_path / "earlier", **OPTIONS)
    report = diagnose_run(interrupted(tmp_path, monkeypatch, 0, weights=str(earlier.path)), seconds=UNHURRIED)
    assert report.verdict.startswith("The model could not be checked") and "--weights" in str(report)
    assert "shift" in report.measurements and "confusion" not in report.measurements
