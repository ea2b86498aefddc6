"""The rankers by name. Each is imported only when asked for."""

from collections.abc import Iterable
from importlib import import_module
from typing import TYPE_CHECKING

from toprecs.stream.blend import BLEND
from toprecs.stream.errors import InvalidInput, advice

if TYPE_CHECKING:
    from toprecs.ranking.model import Model

NO_RANKER = "neighbours"
BUILT_IN = (NO_RANKER, "none", BLEND)

# The class `MODELS[name]` lives in the module `toprecs.ranking.models.<name>`.
MODELS: dict[str, str] = {
    # Item to item
    "ease": "EASE",
    "slim": "SLIM",
    # Rating models
    "mf": "MF",
    "svdpp": "SVDpp",
    "timesvdpp": "TimeSVDpp",
    "trustsvd": "TrustSVD",
    "fm": "FM",
    "ordrec": "OrdRec",
    "rbm": "RBM",
    # Pairwise and listwise
    "bpr": "BPR",
    "eigenrank": "EigenRank",
    "cofirank": "CoFiRank",
    "climf": "CLiMF",
    # Co-clustered
    "mfcc": "MFCC",
    "pmf": "PMF",
    "coclustering": "CoClustering",
    "ccpmf": "CCPMF",
    "nhpmf": "NHPMF",
}


def check_name(name: str) -> None:
    """Refuse a name that no learned ranker has."""
    if name not in MODELS:
        known = [each for each in (BLEND, *MODELS, NO_RANKER) if each != name]
        hint = advice(name, known, otherwise=f"choose from {', '.join(known)}")
        if str(name).partition(":")[0] in MODELS:
            hint = "give options to `train`, and then use the name alone"
        raise InvalidInput(f"there is no learned ranker {name!r}; {hint}")


def model_type(name: str) -> "type[Model]":
    """The class of the named ranker."""
    check_name(name)
    kind: type[Model] = getattr(import_module(f"toprecs.ranking.models.{name}"), MODELS[name])
    return kind


def parse_options(texts: Iterable[str]) -> dict[str, str]:
    """A ranker's options from texts such as "factors=8,learning-rate=0.1"."""
    pairs = [pair.partition("=") for text in texts for pair in text.split(",") if pair]
    for key, _, value in pairs:
        if not value:
            raise InvalidInput(f"the option {key!r} needs a value, as in factors=8")
    return {key.strip().replace("-", "_"): value.strip() for key, _, value in pairs}
