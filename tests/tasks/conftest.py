import shutil

import pytest

from rushlight.tasks import train
from tests.tasks.images import write_folder
from tests.tasks.rows import write_rows


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def trained(data, tmp_path_factory):
    """A run of the default model, for tests that only read it."""
    return train(data, tmp_path_factory.mktemp("trained"), epochs=8, progress=False)


@pytest.fixture
def copied(trained, tmp_path):
    return shutil.copytree(trained.path, tmp_path / "copy")


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows.csv")
