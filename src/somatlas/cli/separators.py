"""Finding what parts the cells of a text table."""

from __future__ import annotations

import csv
import io
import re
from itertools import islice

from somatlas.cli.sheet import is_missing, is_number_like

_SEPARATORS = "\t;|, "
_SAMPLE_LINES = 200
_DECIMAL = re.compile(r"[+\-\u2212]?(?:\d+|\d{1,3}(?:[. ]\d{3})+)(?:,(\d+)(?:[eE][+-]?\d+| ?%)?)?")
_UNIT = re.compile(
    r"[(\[].*[)\]]|in \S+|[°%‰€$£].*|[^\W\d]{1,4}/[^\W\d]{1,3}[23²³]?|[CFKVAW]|deg ?[CF]?|[Ll]"
    r"|[kcmnuµμ]?[mgs][23²³]?|m[lLV]|[hkM]?Pa|m?bar|pp[mb]|k?Wh?|k?Hz|min|sec|h|dB|EUR|USD|CHF"
)


def first_lines(text: str) -> list[str]:
    """Return enough lines to judge a text by, without the empty ones."""
    return list(islice(filter(str.strip, io.StringIO(text[: 2**19], newline=None)), _SAMPLE_LINES))


def find_separator(lines: list[str]) -> str:
    """Return the mark that frees the most digits as numbers, or else that cuts the most lines."""

    def merit(separator: str) -> tuple[int, int]:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return -1, 0
        cut = [cells for cells in rows if len(cells) > 1]
        digits = sum(sum(map(str.isdigit, c)) for cells in cut for c in cells if is_number_like(c))
        return digits, 2 * len(cut) * (separator != " ") + (separator == ",")

    best = max(_SEPARATORS, key=merit)
    return ";" if best == "," and _is_one_column([line.strip() for line in lines]) else best


def _is_one_column(lines: list[str]) -> bool:
    """Return whether lines such as 12,5 hold one number each, and refuse if that is in doubt."""
    start = next((i for i, line in enumerate(lines) if _DECIMAL.fullmatch(line)), len(lines))
    body = [line for line in lines[start:] if not is_missing(line)]
    numbers = [match for line in body if (match := _DECIMAL.fullmatch(line))]
    fractions = [match[1] for match in numbers if match[1]]
    # Units may stand between the header and the numbers.
    header = next((line for line in reversed(lines[:start]) if "," in line), "")
    if (start and not header) or 2 * len(numbers) <= len(body) or not _are_decimals(fractions):
        return False
    name, *rest = next(csv.reader([header or ","]))
    if not rest:  # the comma is inside quotation marks
        return True
    unit = len(name) > 2 and _UNIT.fullmatch(rest[-1].strip())
    spaced, bracketed = rest[0].startswith(" "), re.search(r"[(\[][^)\]]*$", name)
    if bracketed or (unit and spaced):
        return True
    padded = any(len(digits) > 1 and digits[0] == "0" for digits in fractions)
    if unit or spaced or padded or len(rest) > 1 or len(fractions) < len(numbers):
        example = next(match[0] for match in numbers if match[1])
        raise ValueError(
            f"Is {example!r}{f' under {header!r}' if header else ''} two cells, or one number with "
            "a decimal comma? Pass --separator , for the first, or --separator ';' for the second."
        )
    return False


def _are_decimals(fractions: list[str]) -> bool:
    """Return whether these could be the digits after a decimal mark."""
    long = [digits for digits in fractions if len(digits) > 1]
    if len(long) >= 60 and len(set(long)) > 20 and not any(digits[0] == "0" for digits in long):
        return False  # one in ten would start with 0
    # Decimals have a fixed length, or else lose their last zeros.
    fixed = len(set(map(len, fractions))) == 1
    return fixed or (bool(long) and not any(digits[-1] == "0" for digits in long))
