import inspect
import re

from rushlight import diagnose
from tests.test_manual import ROOT, examples, run_example


def test_the_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = examples("docs/measurements.md")
    assert run_example(code)["health"].dead == 0.25
    assert (tmp_path / "rates.png").read_bytes().startswith(b"\x89PNG")


def test_the_tables_name_every_function_with_its_own_arguments_and_fields():
    page = (ROOT / "docs/measurements.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)\((.*?)\)` \|.*\|(.*)\|$", page, re.M)
    functions = {name for name in diagnose.__all__ if inspect.isfunction(getattr(diagnose, name))}
    assert {row[0] for row in rows} == functions - {"check"}
    for name, arguments, fields in rows:
        signature = inspect.signature(getattr(diagnose, name))
        assert {argument.split("=")[0] for argument in arguments.split(", ")} <= signature.parameters.keys(), name
        result = getattr(diagnose, signature.return_annotation)
        assert set(re.findall(r"\w+", fields)) <= {*dir(result), *result.__dataclass_fields__}, name
