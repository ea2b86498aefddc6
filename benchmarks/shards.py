"""What the blend loses when each of four shards learns from its own users alone.

Usage: python -m benchmarks.shards DATASETS
"""

import sys
from pathlib import Path

from benchmarks.blend import figure
from benchmarks.next_item import STREAMS, Task, ask, task_named
from benchmarks.report import write_table
from toprecs.stream.shards import Shard


def blend_lists(task, shards):
    """Each test's list, from its user's shard. All shards train at the same moment."""
    lists = {}
    for number in range(shards):
        shard = Shard(number, shards)
        is_held = task.events["user"].map(shard.holds).to_numpy()
        held_before = [0, *is_held.cumsum().tolist()]
        places = [n for n, test in enumerate(task.tests) if n == 0 or shard.holds(test.user)]
        tests = [task.tests[n]._replace(known=held_before[task.tests[n].known]) for n in places]
        share = Task(task.events[is_held], tests)
        with share.loaded() as rec:
            rec.train()
            for place, test in zip(places, share.in_order(rec.apply), strict=True):
                if shard.holds(test.user):
                    lists[place] = [hit.item for hit in ask(rec, test)]
    return [lists[place] for place in range(len(task.tests))]


def main(folder):
    rows = []
    for name in STREAMS:
        task = task_named(folder, name)
        both = [blend_lists(task, shards) for shards in (1, 4)]
        for repeats in sorted({test.repeats for test in task.tests}):
            one, four = (figure(name, task.tests, lists, repeats) for lists in both)
            rows.append([name, "yes" if repeats else "no", one, four])
            rows[-1].append(f"{float(four) / float(one):.1%}")
            print(rows[-1], flush=True)
    write_table("shards.md", "loss", ["set", "repeats", "one store", "four shards", "kept"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
