"""Puts the counts of the long fault runs into the docs. `make faults` calls it.

python -m benchmarks.faults JUNIT_XML
"""

import json
import sys
from xml.etree import ElementTree

from benchmarks.report import write_table


def main(results):
    for run in ElementTree.parse(results).iter("property"):
        title, counts = run.get("name"), json.loads(run.get("value"))
        rows = [[name, f"{count:,}"] for name, count in sorted(counts.items())]
        write_table("faults.md", title.lower().replace(" ", "-"), [title, "count"], rows)


if __name__ == "__main__":
    main(sys.argv[1])
