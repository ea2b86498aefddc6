"""The methods of `Recommender` that ask: each kind of list, and predicted ratings."""

from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Unpack, overload

from toprecs.consumers.engine import Engine
from toprecs.stream.logins import Answer, convert_login
from toprecs.stream.options import Id, Ids, ListOptions, LoginOptions, Profile, spelled_out

if TYPE_CHECKING:
    import pyarrow as pa

File = str | PathLike[str]


class Lists:
    engine: Engine

    @spelled_out
    def recommend(
        self,
        user: Id | None = None,
        k: int | None = None,
        *,
        algorithm: str = "two-phase",
        **options: Unpack[LoginOptions],
    ) -> Answer:
        """The top k for a user, or for a visitor's `profile`: {item: rating}, or clicks in order.

        `include`, `exclude`, `tags`, `without_tags` and `where` filter the items, as in
        `where={"stock": {"min": 1}}`. `at_most={"brand": 2}`, `boost` and `new_slots` shape the
        list, and `offset` pages through it. With `repeats`, the user's own items may return.
        A `shelf` of the settings supplies options of its own; else `k` is 10.
        """
        return self.engine.answer(convert_login({"user": user, "k": k, **options}), algorithm)

    @spelled_out
    def similar(
        self,
        item: Id,
        k: int | None = None,
        *,
        algorithm: str = "two-phase",
        **options: Unpack[ListOptions],
    ) -> Answer:
        """The k items most similar to one, with the options of `recommend`."""
        return self.recommend(None, k, item=item, algorithm=algorithm, **options)

    @spelled_out
    def together(
        self,
        items: Ids,
        k: int | None = None,
        *,
        user: Id | None = None,
        action: str | None = None,
        **options: Unpack[ListOptions],
    ) -> Answer:
        """What is bought in the same session as these items, with the options of `recommend`.

        A `user`'s own items are left out. An `action` is counted in place of purchases.
        """
        return self.recommend(user, k, kind="together", items=items, action=action, **options)

    @spelled_out
    def again(
        self,
        user: Id,
        k: int | None = None,
        *,
        action: str | None = None,
        **options: Unpack[ListOptions],
    ) -> Answer:
        """The user's own items that are most likely due, by their purchases or another `action`."""
        return self.recommend(user, k, kind="again", action=action, **options)

    @spelled_out
    def popular(
        self,
        action: str | None = None,
        days: float | None = None,
        k: int | None = None,
        *,
        user: Id | None = None,
        **options: Unpack[ListOptions],
    ) -> Answer:
        """The items with the most events of an `action` in the last `days`, less a `user`'s own.

        By default those are 30 days of purchases, or of all events in a store that has none.
        """
        return self.recommend(user, k, kind="popular", action=action, days=days, **options)

    @spelled_out
    def rank(
        self,
        user: Id | None,
        items: Ids,
        k: int | None = None,
        *,
        profile: Profile | None = None,
        **options: Unpack[ListOptions],
    ) -> Answer:
        """Every one of the items, ordered for a user or a `profile`. Unknown ones come last."""
        return self.recommend(user, k, kind="rank", items=items, profile=profile, **options)

    @overload
    def recommend_all(
        self, k: int | None = ..., *, to: File, cores: int | None = ...,
        **options: Unpack[LoginOptions],
    ) -> int: ...  # fmt: skip
    @overload
    def recommend_all(
        self, k: int | None = ..., *, cores: int | None = ..., **options: Unpack[LoginOptions]
    ) -> "pa.Table": ...
    @spelled_out
    def recommend_all(
        self,
        k: int | None = None,
        *,
        to: File | None = None,
        cores: int | None = None,
        **options: Unpack[LoginOptions],
    ) -> "pa.Table | int":
        """Every user's list, with the options of `recommend`, as an Arrow table of hits.

        With `to`, a .parquet or .csv file, it streams the rows there and returns their number.
        """
        import pyarrow as pa

        from toprecs.consumers.everyone import every_list
        from toprecs.stream.files.writing import write_file

        with closing(every_list(self.engine, {"k": k, **options}, cores)) as batches:
            return pa.Table.from_batches(batches) if to is None else write_file(batches, Path(to))

    def predict(self, user: Id, item: Id, *, ranker: str | None = None) -> float:
        """The rating that the user would give the item, on the scale."""
        return self.engine.predict(*_pair(user, item), ranker)

    def distribution(self, user: Id, item: Id) -> dict[float, float]:
        """The chance of each rating, from the trained `ordrec` ranker."""
        return self.engine.rating_distribution(*_pair(user, item))


def _pair(user: Id, item: Id) -> tuple[str, str]:
    return str(convert_login({"user": user}).user), str(convert_login({"item": item}).item)
