import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def root(request, tmp_path):
    """A directory with the content of the archive that the test module names in ARCHIVE."""
    with tarfile.open(Path(__file__).with_name(request.module.ARCHIVE)) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path
