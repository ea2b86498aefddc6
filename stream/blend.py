"""What the `blend` event holds: the network's weights, and the check that they went through."""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from toprecs.stream.display import Readable
from toprecs.stream.errors import InvalidInput

if TYPE_CHECKING:
    from toprecs.stream.events import Blend

BLEND = "blend"
FEWEST_EVENTS = 1000
LAYOUT = 1
"""Rises whenever the signals or the network change, so that other weights are not misapplied."""
WEIGHT_COUNT = 66 * 70
_LARGEST = 1e6  # Scores then stay finite.

Weights = Annotated[bytes, Meta(max_length=2**18)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Share = Annotated[float, Meta(ge=0, le=1)]
Adopted = Literal["trained", "previous", "neighbours"]


class Untrainable(Exception):
    """Why the store's history cannot train a blend."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the blend was not trained: {cause}; logins are answered as before")
        self.cause = cause


class Comparison(Struct, forbid_unknown_fields=True):
    """NDCG@10 on held-out events: of the weights just trained, and of those in use before."""

    events: Count
    trained: Share
    neighbours: Share
    previous: Share | None
    adopted: Adopted

    def __repr__(self) -> str:
        return f"<{self}>"

    def __str__(self) -> str:
        previous = "" if self.previous is None else f", the previous blend {self.previous:.3f}"
        outcome = {
            "trained": "the blend answers",
            "previous": "the previous blend stays",
            "neighbours": "the neighbours answer",
        }
        return (
            f"NDCG@10 {self.trained:.3f} on {self.events:,} unseen events, the neighbours "
            f"{self.neighbours:.3f}{previous}; {outcome[self.adopted]}"
        )


class Check(Readable, Struct, forbid_unknown_fields=True):
    """The latest training: how many events the store held, and how each kind of login fared."""

    events: Count
    new: Comparison
    repeats: Comparison


def weights_for(event: "Blend | None", repeats: bool) -> bytes | None:
    """The weights for such logins, if there are any that this version can use."""
    if event is None or event.layout != LAYOUT:
        return None
    return event.repeats if repeats else event.new


def check_weights(event: "Blend") -> None:
    import numpy as np

    for weights in (weights_for(event, False), weights_for(event, True)):
        if weights is not None and not (
            len(weights) == 4 * WEIGHT_COUNT
            and (np.abs(np.frombuffer(weights, "<f4")) <= _LARGEST).all()
        ):
            raise InvalidInput(
                f"a blend's weights must be {WEIGHT_COUNT} float32 numbers within ±{_LARGEST:g}"
            )
