"""A CSV file as a table, with the line numbers that people see. pandas does the parsing."""

import csv
import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ...spaces.standalone import GROUPED, MISSING, TRUTH, folded, number_of
from .columns import would_change
from .roles import Reading

if TYPE_CHECKING:
    from pandas import DataFrame

HEAD_LINES, SAMPLE_LINES = 50, 2000  # The header must be among the first; the second set the types.
MARKS = [mark for mark in MISSING if mark != "None"]  # `None` may be an action.
_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.\s]\d{3})+(,\d+)?")
_OTHERWISE = re.compile(r",(?!\d{3}(\D|$))")  # a comma that marks no thousands
_NUMBER = re.compile(r"[-+]?(\d[\d.,\s]*|[.,]\d+)([eE][-+]?\d+)?")


def _header(path: Path, lines: list[str], wanted: Sequence[str]) -> tuple[int, int, str, list]:
    """The header's number as a row and as a line, the separator, and the rows from it on."""
    for separator in ",;\t|":
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for number, names in enumerate(itertools.islice(rows, HEAD_LINES), 1):
            if len(names) > 2 and any(folded(name) in wanted for name in names):
                return number, rows.line_num, separator, [names, *rows]
    raise ValueError(
        f"{path} has no header with a column `{wanted[0]}` in its first {HEAD_LINES} lines, "
        "between commas, semicolons or tabs; name the columns, or say which is the reward "
        "(--reward)"
    )


def _is_text(cells: set[str]) -> bool:
    words = [cell for cell in cells if not _NUMBER.fullmatch(cell) and number_of(cell) is None]
    labels = len(words) == len(cells) and not all(word.lower() in TRUTH for word in words)
    return labels or would_change(cells)


def _marks(path: Path, cells: list[str], separator: str) -> tuple[str, str | None]:
    """Those of decimals and of thousands, from the cells of the columns with numbers."""
    for decimal, thousands in ".,", ",.":
        usual = str.maketrans(decimal + thousands, ".,")
        shown = any(re.fullmatch(GROUPED, cell.translate(usual)) for cell in cells)
        if shown and not any(_OTHERWISE.search(cell.translate(usual)) for cell in cells):
            return decimal, thousands
    commas, grouped = (list(filter(form.fullmatch, cells)) for form in (_COMMA, _GROUPED))
    points = [cell for cell in cells if "." in cell and _NUMBER.fullmatch(cell)]
    doubtful = commas if all(re.search(r",\d{3}$", cell) for cell in commas) else []
    if not commas and separator == ";" and set(points) <= set(grouped):
        doubtful = points
    for cell in doubtful[:1]:
        raise ValueError(
            f"{path} has {cell!r}, whose {'comma' if commas else 'point'} may mark decimals or "
            "thousands; say which is the decimal mark (--decimal)"
        )
    if commas and grouped:
        raise ValueError(
            f"{path} has both {commas[0]!r} and {grouped[0]!r}; remove the separators of "
            "thousands, or if they are points, give --decimal ,"
        )
    return "," if commas else ".", None


def _parsed(path: Path, reading: Reading, encoding: str, most_rows: int) -> "DataFrame":
    import pandas

    common = {"encoding": encoding, "header": None, "index_col": False}
    common |= {"skip_blank_lines": False, "keep_default_na": False}
    whole_lines = {"sep": "\x1f", "names": [0], "quoting": csv.QUOTE_NONE, "dtype": str}
    lines = [
        f"{x}\n" for x in pandas.read_csv(path, nrows=SAMPLE_LINES, **whole_lines, **common)[0]
    ]
    skipped, last_line, separator, (names, *rows) = _header(path, lines, reading.names("reward"))
    cells = [
        {row[i].strip() for row in rows if i < len(row)} - set(MARKS) for i in range(len(names))
    ]
    as_written = reading.names("episode", "legal", "labels")
    texts = {i for i, x in enumerate(cells) if folded(names[i]) in as_written or _is_text(x)}
    unread = {i for i, name in enumerate(names) if folded(name) in reading.names("ignore")}
    numbers = sorted(c for i, x in enumerate(cells) if i not in texts | unread for c in x)
    # In a column of labels, NA is one of them. An action cannot be missing, so there it is refused.
    own = {i for i in texts if folded(names[i]) not in reading.names("action", "reward")}
    asked = reading.decimal and (reading.decimal, {",": ".", ".": ","}[reading.decimal])
    decimal, thousands = asked or _marks(path, numbers, separator)
    frame = pandas.read_csv(
        path,
        sep=separator,
        decimal=decimal,
        thousands=thousands,
        skiprows=skipped,
        nrows=most_rows + 1,
        names=range(len(names) + 1),  # one to spare, for a separator at the end of a line
        skipinitialspace=True,
        dtype=dict.fromkeys(texts, object),
        na_values={i: [""] if i in own else MARKS for i in range(len(names) + 1)},
        **common,
    )
    frame.index += last_line + 1
    for line in frame.pop(len(names)).dropna().index[:1]:
        raise ValueError(f"line {line} of {path} has more values than the header has names")
    last = frame.iloc[-1:].dropna(axis=1)
    if list(last) == [0] and str(last.iloc[0, 0]).startswith(("```", "#")):  # a footer
        frame = frame.iloc[:-1]
    return frame.set_axis(names, axis=1).rename_axis("line")


def csv_table(path: Path, reading: Reading, most_rows: int) -> "DataFrame":
    """It may be compressed. At most one row beyond `most_rows` is read."""
    import pandas

    encoding = reading.encoding or "utf-8-sig"
    try:
        return _parsed(path, reading, encoding, most_rows)
    except (UnicodeError, LookupError):
        raise ValueError(
            f"{path} is not text in {encoding.removesuffix('-sig')}; save it as CSV in UTF-8, or "
            "name its encoding (--encoding cp1252, or utf-16)"
        ) from None
    except (
        pandas.errors.ParserError,
        csv.Error,
        EOFError,
        zipfile.BadZipFile,
        lzma.LZMAError,
        zlib.error,
    ) as error:
        raise ValueError(f"{path} cannot be read as a table: {error}") from None
