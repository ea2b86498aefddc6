"""The command of a benchmark whose sections can each be run alone."""

import argparse
from pathlib import Path


def run_sections(description, sections, **choices):
    """Call each section that `--only` names, or all, with the data sets' folder.

    Each keyword is one more option, which picks some of its values. Sections get those too.
    """
    named = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("datasets", type=Path)
    for option, values in {"only": named, **choices}.items():
        parser.add_argument(f"--{option}", nargs="+", choices=values, default=list(values))
    arguments = parser.parse_args()
    for name in arguments.only:
        named[name](arguments.datasets, *(getattr(arguments, option) for option in choices))
