import os
from pathlib import Path

import pytest

pytest_plugins = ["broker_fixtures", "serving"]


@pytest.fixture(scope="session")
def datasets():
    """The folder of public rating data sets, named by RATING_DATASETS. They are not shipped."""
    folder = Path(os.environ.get("RATING_DATASETS", "datasets"))
    if not folder.is_dir():
        pytest.skip("set RATING_DATASETS to a folder of public data sets")
    return folder
