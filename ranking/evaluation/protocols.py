"""Ways to hold events back, and to judge rankers by them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from toprecs.ranking.evaluation.results import Results
from toprecs.ranking.evaluation.tally import Contender, Tally, Test, scored
from toprecs.ranking.evaluation.timeline import Timeline
from toprecs.state.kernels.jit import Array
from toprecs.stream.errors import InvalidInput
from toprecs.stream.logins import MAX_K
from toprecs.stream.progress import progress
from toprecs.stream.shards import MAX_SHARDS

TEST_SHARE = 0.2
STREAM_LOGINS, OTHER_LOGINS = 5000, 50_000


class Plan(Struct):
    """The options of `evaluate`. With `repeats` None, lists are scored without them and with."""

    split: Literal["stream", "time", "random", "test-then-train"]
    k: Annotated[int, Meta(ge=1, le=MAX_K)]
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    relevant: float | None
    logins: Annotated[int, Meta(ge=1)] | None
    refits: Annotated[int, Meta(ge=1)] | None
    action: str | None
    repeats: bool | None
    shards: Annotated[int, Meta(ge=1, le=MAX_SHARDS)] = 1


@dataclass
class Trial:
    """`feed` gives rows of the timeline to every contender. Ratings from `least` up are liked."""

    timeline: Timeline
    contenders: Mapping[str, Contender]
    feed: Callable[[Array], None]
    plan: Plan
    least: float
    notes: list[str] = field(default_factory=list)

    def run(self) -> Results:
        return (
            self._along() if self.plan.split in ("stream", "test-then-train") else self._holdout()
        )

    def _holdout(self) -> Results:
        """Train on four fifths, the oldest or a random choice; then log each test user in."""
        timeline, rows, places = self.timeline, self.timeline.rows, np.arange(len(self.timeline))
        if self.plan.split == "random":  # All of a pair's events are on one side.
            last = timeline.last_of_pair()
            held = (self._rng().random(len(rows)) < TEST_SHARE)[timeline.order][last]
            testable, new = held & (~timeline.is_rating | (last == places)), held
        else:
            held = places >= (start := round((1 - TEST_SHARE) * len(rows)))
            testable, new = self._open(start)
            testable &= held
        wanted, now = timeline.wanted(self.least, self.plan.action), rows.time[~held].max(initial=0)
        by_user: dict[int, list[int]] = {}
        for row in np.flatnonzero(testable & (wanted | timeline.is_rating)).tolist():
            by_user.setdefault(rows.user[row], []).append(row)
        groups = list(by_user.values())
        tests = [
            self._test(groups[n], wanted, new, now) for n in self._sample(places[: len(groups)])
        ]
        tallies = self._tallies(tests if not held.all() else [])
        known = {rows.users[user] for user in np.unique(rows.user[~held]).tolist()}
        if strangers := sum(bool(t.relevant[True]) and t.user not in known for t in tests):
            self.notes.append(
                f"{strangers:,} of the logins are by users with no training events, who get what "
                "is popular. The split `stream` follows such users from their first event on."
            )
        self.feed(places[~held])
        for name, tally in tallies.items():
            tally.train()
            with progress(name, len(tests), "users") as bar:
                for test in tests:
                    tally.judge(test)
                    bar.update()
        return self._results(tallies, tests)

    def _along(self) -> Results:
        """Stream the newest events, with a login before some of those by users who are known."""
        timeline, times, places = (
            self.timeline,
            self.timeline.rows.time,
            np.arange(len(self.timeline)),
        )
        quick = self.plan.split == "stream"
        start = round((1 - TEST_SHARE) * len(times)) if quick else len(times) // 2
        known = np.searchsorted(times, times) if quick else places  # The rows fed before each.
        testable, new = self._open(known)
        testable &= (places >= start) & (timeline.first_of_user() < known)
        wanted = timeline.wanted(self.least, self.plan.action)
        testable &= new | (self.plan.repeats is not False)
        # On relevant ratings alone, an RMSE would reward whoever guesses highest.
        chosen = self._sample(np.flatnonzero(testable & (wanted | (timeline.is_rating & quick))))
        tests = [self._test([row], wanted, new, times[row]) for row in chosen]
        tests = tests if quick else [test._replace(rated={}) for test in tests]
        tallies, fed, period = self._tallies(tests), 0, -1
        refits = self.plan.refits or (1 if quick else 20)
        with progress(self.plan.split, len(tests), "logins") as bar:
            for row, test in zip(chosen, tests, strict=True):
                if known[row] > fed:
                    self.feed(places[fed : (fed := known[row])])
                last, period = period, (row - start) * refits // (len(times) - start)
                for tally in tallies.values():
                    if period > last:
                        tally.train()
                    tally.judge(test)
                bar.update()
        return self._results(tallies, tests)

    def _open(self, known: Array | int) -> tuple[Array, Array]:
        """Given the first `known` rows: whose item may still be recommended, and whose is new."""
        timeline = self.timeline
        verdict = timeline.first_of_pair(timeline.is_verdict)
        first_rating = ~timeline.is_rating | (verdict == np.arange(len(timeline)))
        new = timeline.first_of_pair(timeline.shows_interest) >= known
        return (verdict >= known) & first_rating, new

    def _test(self, own: list[int], wanted: Array, new: Array, time: float) -> Test:
        """The test that some of one user's rows make."""
        rows, is_rating = self.timeline.rows, self.timeline.is_rating
        items = {row: rows.items[rows.item[row]] for row in own}
        return Test(
            rows.users[rows.user[own[0]]],
            float(time),
            {
                repeats: {items[row] for row in own if wanted[row] and (repeats or new[row])}
                for repeats in (False, True)
            },
            {items[row]: rows.rating[row] for row in own if is_rating[row]},
        )

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.plan.seed)

    def _sample(self, choices: Array) -> list[int]:
        most = self.plan.logins or (STREAM_LOGINS if self.plan.split == "stream" else OTHER_LOGINS)
        if len(choices) > most:
            self.notes.append(f"The tests are a sample of {most:,} from {len(choices):,}.")
            choices = np.sort(self._rng().choice(choices, most, replace=False))
        return list(choices.tolist())

    def _tallies(self, tests: list[Test]) -> dict[str, Tally]:
        modes = [self.plan.repeats]
        if self.plan.repeats is None:
            differ = any(test.relevant[False] != test.relevant[True] for test in tests)
            modes = [False, True] if differ else [False]
        self._modes = [bool(m) for m in modes if any(test.relevant[bool(m)] for test in tests)]
        if not self._modes:
            wanted = repr(self.plan.action) if self.plan.action else "action and no rating of"
            raise InvalidInput(
                f"the split of {len(self.timeline):,} events leaves nothing to train on, or no "
                f"{wanted}{f' {self.least:g} or more' * (not self.plan.action)} to test; give more "
                "events, another `split`, or a lower `relevant`"
            )
        return {name: Tally(one, self.plan.k, self._modes) for name, one in self.contenders.items()}

    def _results(self, tallies: dict[str, Tally], tests: list[Test]) -> Results:
        plan, tables = self.plan, []
        for repeats in self._modes:
            rows, margins = scored(tallies, tests, repeats, self.timeline.rows.items)
            logins = sum(bool(test.relevant[repeats]) for test in tests)
            table = Results(plan.split, plan.k, plan.seed, logins, rows, [], repeats, plan.action)
            table.margins = margins
            tables.append(table)
        tables[0].notes, tables[0].with_repeats = self.notes, tables[1] if tables[1:] else None
        return tables[0]
