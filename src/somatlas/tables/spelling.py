"""How people spell gaps, numbers, units and names."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

NO_LABEL = ["", "na", "n/a", "n.a.", "nan", "null", "?", "#n/a", "<na>"]
MISSING = [*NO_LABEL, "none", "-", "--", "\u2013", "\u2014", "."]  # which can also be labels
CURRENCIES = "$€£¥"
LIMIT = r"^(?:[<>]=?|[≤≥])\s*"
# What may stand round a number, and marks that only ever part its thousands.
DECORATION = rf"{LIMIT}|[{CURRENCIES}]\s*|\s*[%{CURRENCIES}]$"
GROUPING = r"[ '\u2019\u00a0\u202f]"
# A spreadsheet would run such text, so it is written behind an apostrophe.
FORMULA = r"(\s*[=+\-@][\s\S]|[\t\r])"

_NUMBER_LIKE = re.compile(rf"[+\-\u2212]?[.,]?\d(\d|[.,]|{GROUPING}(?=\d{{3}}))*([eE][+-]?\d+)?")
_UNIT = re.compile(
    r"[(\[].*[)\]]|in \S+|[°%‰€$£].*|[^\W\d]{1,4}[23²³]?(/[^\W\d]{1,3}[23²³]?)+|1/\w+|[CFKVAWNJLlt]"
    r"|deg ?[CF]?|[kcmnuµμ]?[mgs][23²³]?|m[lLVA]|[hkM]?Pa|m?bar[ag]?|psi[ag]?|pp[mb]|[kM]?Wh?|kV"
    r"|k?Hz|min|sec|h|dB|rpm|NTU|EUR|USD|CHF|years?|days?"
)


def is_number_like(cell: str) -> bool:
    """Return whether a cell is a number under some convention."""
    return bool(_NUMBER_LIKE.fullmatch(re.sub(DECORATION, "", cell.strip())))


def is_unit(cell: str) -> bool:
    """Return whether a cell is spelled like a unit of measurement."""
    return bool(_UNIT.fullmatch(cell.strip()))


def plain(name: str) -> str:
    """Return text without the differences that a reader would not see as such."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def name_words(name: str) -> str:
    """Return a column's name as words in lower case: SampleID as "sample id"."""
    spaced = re.sub(r"(?<=[a-z])(?=I[Dd]$|[A-Z][a-z]{2})", " ", name)
    return " ".join(re.split(r"[\s_.:\-()\[\]]+", spaced.lower())).strip()


def is_named_as_date(name: str) -> bool:
    """Return whether a name is such as "date" or "sample_timestamp"."""
    pattern = r"(?!.*\bto )(.* )?(date|datum|datetime|timestamp)( .*)?"
    return bool(re.fullmatch(pattern, name_words(name)))


def listed(names: Sequence[Any], most: int = 12) -> str:
    """Return the first few names, quoted."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def shown(cells: Sequence[Any]) -> str:
    """Return the start of a row."""
    text = ", ".join(filter(None, ("" if cell is None else str(cell).strip() for cell in cells)))
    return f"{text[:60]}..." if len(text) > 60 else text


def unique_names(names: Sequence[str]) -> list[str]:
    """Tidy the names, name the nameless columns by their place, and number the repeats."""
    taken: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        tidy = " ".join(unicodedata.normalize("NFC", re.sub(f"^'(?={FORMULA})", "", name)).split())
        base = candidate = tidy or f"column_{place}"
        copies = 1
        while candidate in taken:
            copies += 1
            candidate = f"{base}_{copies}"
        taken[candidate] = None
    return list(taken)
