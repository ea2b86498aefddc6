"""What people call the fields of an event. A file's columns and a record's keys are read alike."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import lru_cache

Aliases = Mapping[str, list[str]]
"""Each role's names as `simplified` spells them, the best first."""

GUEST = "guest-"
"""With its session, names the user of an event that has neither a user nor a visitor."""
BLANKS = ("", "NA", "N/A", "NaN", "nan", "NaT", "null", "NULL", "None", "\\N", "undefined")
"""How exports write "nothing", in a field that may hold nothing."""
FLAGS = {"true": True, "yes": True, "false": False, "no": False}


def simplified(name: str) -> str:
    """A name without its case, spaces, punctuation or a remark such as "(1-5)" or ":float"."""
    name = unicodedata.normalize("NFKC", name[:200]).casefold()
    return re.sub(r"(?<=\w)\s*[(\[].*|:(token|float)\w*$|[\W_]", "", name)


def id_names(nouns: str, others: str = "") -> list[str]:
    """The names of a column of these things. Ids are a better key than names, so they lead."""
    first, *rest = nouns.split()
    keys = ("{}id", "id{}", "{}no", "{}number", "{}code", "{}key", "{}uuid", "{}idx", "{}sku")
    names = [f"{first}id", first] + [key.format(noun) for key in keys for noun in (first, *rest)]
    plain = [noun + ending for ending in ("", "s", "ids", "name") for noun in (first, *rest)]
    return names + others.split() + plain


def _words(text: str) -> list[str]:
    return text.split()


ITEM_IDS = id_names(
    "item movie product film book article song track video game anime recipe business joke "
    "content listing course show artist",
    "iid sku asin parentasin isbn stockcode lineitemsku variantsku variantid postid jobid",
) + id_names("prod news story episode album place venue restaurant hotel app")

ALIASES: Aliases = {
    "user": [
        *id_names(
            "user customer reviewer member client account shopper buyer rater viewer reader "
            "listener player person profile",
            "uid custid custno",
        ),
        *_words("email customeremail useremail idvisitor visitorno visitornumber visitoruuid"),
        *id_names("subscriber student learner patron household", "distinctid deviceid"),
    ],
    # Beside a user, such an id is merged into theirs, so a name that may mean more is left out.
    "visitor": _words(
        "visitorid visitor anonymousid anonid cookieid cookie guestid userpseudoid pseudoid "
        "fullvisitorid domainuserid"
    ),
    "item": [*ITEM_IDS, "title", "movietitle", "booktitle"],
    "rating": _words(
        "rating ratings stars star score overall userrating starrating bookrating itemrating "
        "movierating productrating ratingvalue reviewrating reviewscore reviewstars userscore "
        "myrating yourrating rate grade vote preference liked like"
    ),
    "time": _words(
        "time timestamp ts datetime unixtime unixtimestamp unixreviewtime epoch eventtime "
        "eventtimestamp ratedat ratingtime ratingtimestamp ratingdate daterated reviewtime "
        "reviewdate clicktimestamp occurredat createdat created date eventdate orderdate ordertime "
        "orderedat purchasedate purchasedat invoicedate transactiondate purchasetime "
        "viewedat clickedat watchedat playedat updatedat when day"
    ),
    "action": _words(
        "action actiontype eventtype event eventname interaction interactiontype behavior "
        "behaviortype behaviour behaviourtype reaction reactiontype feedbacktype feedback activity "
        "activitytype type kind verb sentiment opinion thumb thumbs orderstatus status"
    ),
    "session": _words(
        "session sessionid usersession sessionkey gasessionid domainsessionid visitid orderid "
        "orderno ordernumber invoiceno invoiceid invoicenumber invoice basketid cartid "
        "transactionid receiptid"
    ),
    "quantity": ["quantity", "qty", "lineitemquantity", "itemquantity", "units"],
    "shelf": ["shelf"],
    "variant": ["variant"],
}
_ROLES = {name: role for role, names in ALIASES.items() for name in names}
_VAGUE = frozenset(ALIASES["action"][ALIASES["action"].index("activity") :])


@lru_cache(2**12)
def role_of(name: str) -> str | None:
    """The role that a column or key of this name plays, if any. See also `is_vague`."""
    return _ROLES.get(simplified(name))


@lru_cache(2**12)
def is_vague(name: str) -> bool:
    """Whether the name, like `status`, is as often something else: only a known action counts."""
    return simplified(name) in _VAGUE


def candidates(names: Iterable[str], aliases: Aliases = ALIASES) -> dict[str, list[str]]:
    """For each role that any of `names` may play, those names, the best first."""
    spelt: dict[str, list[str]] = {}
    for name in names:
        spelt.setdefault(simplified(name), []).append(name)
    found = {
        role: [
            name for alias in sorted(spelt.keys() & usual, key=usual.index) for name in spelt[alias]
        ]
        for role, usual in aliases.items()
    }
    return {role: matches for role, matches in found.items() if matches}


@lru_cache(2**10)
def keys_by_role(keys: tuple[str, ...]) -> dict[str, str]:
    """The best of a record's keys for each role. With no other id, the session is the user."""
    best = {role: names[0] for role, names in candidates(keys).items()}
    if "user" not in best and "visitor" not in best and is_visit(best.get("session", "")):
        best["user"] = best["session"]
    return best


def is_visit(name: str) -> bool:
    """Whether a session's column names a visit, which can stand for its user, and not an order."""
    return "session" in simplified(name)
