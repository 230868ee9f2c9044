"""Each example runs, and learns what it sets out to."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
OUTCOMES = {
    "adding_problem": lambda names: names["squared_error"](names["nn"].GRU, 30, 600) < 0.01,
    "attention_decoder": lambda names: all(spelt == word[::-1] for word, spelt in names["spelt"].items()),
    "custom_function": lambda names: names["accuracy"] > 0.85,
    "fine_tuning": lambda names: names["accuracy"] > 0.9 and names["body_unchanged"],
    "gradient_penalty": lambda names: names["error"] < 0.6,
    "image_classifier": lambda names: names["accuracy"] > 0.9,
    "polynomial": lambda names: names["error"] < 0.005,
    "tied_language_model": lambda names: names["sample"].startswith("a rush is peeled and dried then drawn"),
    "variational_autoencoder": lambda names: names["error"] < 0.4,
    "word_language_model": lambda names: names["sample"].startswith("a rush is peeled and dried then drawn"),
}
ARGUMENTS = {"adding_problem": ["30", "20"]}  # its full run is long


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_learns(path, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(path), *ARGUMENTS.get(path.stem, [])])
    assert OUTCOMES[path.stem](runpy.run_path(str(path), run_name="__main__"))
