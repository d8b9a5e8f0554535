"""What parts the cells of a text file, and the layouts of other SOM programs' files."""

import csv
import re

from somatlas.tables.batches import Layout
from somatlas.tables.options import DoubtError
from somatlas.tables.spelling import MISSING, is_number_like, is_unit

_DECIMAL = re.compile(r"[+\-\u2212]?(?:\d+|\d{1,3}(?:[. ]\d{3})+)(?:,(\d+)(?:[eE][+-]?\d+| ?%)?)?")


def find_separator(lines: list[str]) -> str:
    """Return the mark that frees the most digits as numbers, or else that cuts the most lines."""
    lines = [line.strip("\n") for line in lines if line.strip()]
    sample = lines[:5] + lines[5:][-30:]

    def merit(separator: str) -> tuple[int, int, bool]:
        try:
            rows = [*csv.reader(sample, delimiter=separator, skipinitialspace=True)]
        except csv.Error:
            return -1, 0, False
        cut = [cells for cells in rows if len(cells) > 1]
        digits = sum(sum(map(str.isdigit, c)) for cells in cut for c in cells if is_number_like(c))
        return digits, 0 if separator == " " else len(cut), separator == ","

    # Spaces also lie in cells, as in 1 Jan 2024. A mark that cuts the header too comes first.
    headers = [line for line in sample[:5] if not re.search(r"\b\d", line)]
    even = any(0 < line.count(m) == sample[-1].count(m) for m in "\t;|," for line in headers)
    bound = sum(bool(re.search(r"[a-zA-Z:]\d*[,;|]\S", line.split('"')[0])) for line in sample)
    spaces_may_part = not even and 2 * bound <= len(sample)
    best = max("\t;|, " if spaces_may_part else "\t;|,", key=merit)
    return ";" if best == "," and _is_one_column([*map(str.strip, lines)]) else best


def _is_one_column(lines: list[str]) -> bool:
    """Return whether lines such as 12,5 hold one number each, and ask if that is in doubt."""
    start = next((i for i, line in enumerate(lines) if _DECIMAL.fullmatch(line)), len(lines))
    body = [line for line in lines[start:] if line.lower() not in MISSING]
    numbers = [match for line in body if (match := _DECIMAL.fullmatch(line))]
    fractions = [match[1] for match in numbers if match[1]]
    if 2 * len(numbers) <= len(body) or not fractions:
        return False
    header = next((line for line in reversed(lines[:start]) if "," in line), "")
    name, *rest = next(csv.reader([header or ","]))
    unit, spaced = len(name) > 2 and rest and is_unit(rest[-1]), rest and rest[0].startswith(" ")
    if not rest or (unit and spaced) or re.search(r"[(\[][^)\]]*$", name):
        return True  # the comma is inside quotation marks or brackets, or comes before a unit
    padded = any(len(digits) > 1 and digits[0] == "0" for digits in fractions)
    if unit or spaced or padded or len(fractions) < len(numbers) or (start and not header):
        example = next(match[0] for match in numbers if match[1])
        raise DoubtError(
            f"Is {example!r}{f' under {header!r}' if header else ''} two cells, or one number with "
            "a decimal comma? Pass --separator , for the first, or --separator ';' for the second."
        )
    return False


def esom_layout(lines: list[str]) -> tuple[Layout, str] | None:
    """Read the head of a .lrn file: two sizes, the columns' types, and their names."""
    marked = [(n, line[1:].strip()) for n, line in enumerate(lines, 1) if line.startswith("%")]
    if len(marked) != 4 or not all(re.fullmatch(r"[\d\s]+", text) for _, text in marked[:3]):
        return None
    (_, types), (last, names) = marked[2:]
    separator = "\t" if "\t" in names and "\t" in "".join(lines[last:]) else " "
    columns = names.split("\t" if "\t" in names else None)
    unused = [place for place, kind in enumerate(types.split()) if kind != "1"]
    return Layout(columns, last + 1, unused=unused), separator


def som_pak_layout(lines: list[str]) -> tuple[Layout, str] | None:
    """Read a head that gives the dimension, and names after "#n". Labels follow a row's values."""
    rows = [(n, cells) for n, line in enumerate(lines, 1) if (cells := line.split())]
    names, labels = (next((c[1:] for _, c in rows if c[0] == key), []) for key in ("#n", "#l"))
    rows = [(n, cells) for n, cells in rows if not cells[0].startswith("#")]
    sized = rows and re.fullmatch(r"\d{1,6}( (hexa|rect) .*)?", " ".join(rows[0][1]))
    size, rows = (int(rows[0][1][0]), rows[1:]) if sized else (len(names), rows)
    values = [cell for _, cells in rows for cell in cells[:size]]
    numeric = all(cell in ("x", "NaN") or is_number_like(cell) for cell in values)
    if size < 2 - bool(names) or not rows or len(values) < size * len(rows) or not numeric:
        return None
    extra = max(max(len(cells) for _, cells in rows) - size, len(labels))
    names = [*names, *[""] * size][:size] + [*labels, *["label"] * extra][:extra]
    return Layout(names, rows[0][0], unused=range(size, size + extra), som_pak=size), " "
