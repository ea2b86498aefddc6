"""An editable install finds any folder, but a wheel holds only those that are listed."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_folder_of_source_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    found = {
        ".".join([package, *module.parent.relative_to(ROOT / folder).parts])
        for package, folder in listed["package-dir"].items()
        for module in (ROOT / folder).rglob("*.py")
    }
    assert found == set(listed["packages"])
