"""Making a sheet from a file of any kind, a DataFrame or a dict of arrays."""

import lzma
import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from surefoot.core.errors import TableError, import_extra
from surefoot.core.machine import check_fits_in_memory
from surefoot.core.tables.header import MOST_COLUMNS, MOST_ROWS_ABOVE_THE_HEADER, count_known, stem
from surefoot.core.tables.sheet import LARGEST_FILE, Sheet
from surefoot.learning.datasets.tables.usual_names import ACTIONS, OBSERVATIONS

_BYTES_FOR_EACH_IN_A_FILE = 4
_DAMAGE = (
    ValueError,
    KeyError,
    EOFError,
    SyntaxError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


def read_sheet(source: object, known: Collection[str], read_text: Callable[[Path], Sheet]) -> Sheet:
    """The cells of a log, from a path, a DataFrame or a mapping of arrays.

    `known` are the stems of the names that are wanted. `read_text` reads any file of text.
    """
    if isinstance(source, Path):
        try:
            return _from_file(source, known, read_text)
        except TableError:
            raise
        except _DAMAGE as error:
            raise TableError(f"it cannot be read as a {source.suffix} file ({error}).") from None
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, known)
    assert isinstance(source, Mapping)
    return _from_arrays(list(source.items()), known)


def _from_file(path: Path, known: Collection[str], read_text: Callable[[Path], Sheet]) -> Sheet:
    suffix, size = path.suffix.lower(), path.stat().st_size
    if suffix in (".npz", ".xlsx", ".xlsm"):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    if size > LARGEST_FILE:
        raise TableError(
            f"it has {size / 2**30:.1f} GiB, and the limit is {LARGEST_FILE >> 30} GiB. "
            "Keep only the columns and episodes that you need."
        )
    check_fits_in_memory(_BYTES_FOR_EACH_IN_A_FILE * size, "This log", "Keep fewer episodes.")
    if suffix == ".npz":
        return _from_npz(path, known)
    if suffix in (".parquet", ".pq"):
        import_extra("pyarrow", "tables", "A Parquet file")
        return _from_frame(pd.read_parquet(path), known)
    if suffix in (".xlsx", ".xlsm"):
        import_extra("openpyxl", "tables", "An Excel file")
        return _from_workbook(path, known)
    return read_text(path)


def _from_npz(path: Path, known: Collection[str]) -> Sheet:
    """An array of Python objects is never loaded, since that could run code."""
    arrays: list[tuple[object, object]] = []
    with np.load(path, allow_pickle=False) as file:
        for name in file:
            try:
                arrays.append((name, file[name]))
            except ValueError:
                if _is_known(name, known):
                    raise
    return _from_arrays(arrays, known)


def _first_key(name: str) -> str:
    return name.replace("/", ".").partition(".")[0]


def _from_workbook(path: Path, known: Collection[str]) -> Sheet:
    """The sheet and the row with the most known names hold the header."""
    sheets = pd.read_excel(
        path, sheet_name=None, header=None, dtype=object, keep_default_na=False, na_values=[""]
    )
    counts = {
        (name, row): count_known(sheet.iloc[row], known)
        for name, sheet in sheets.items()
        for row in range(min(len(sheet), MOST_ROWS_ABOVE_THE_HEADER))
    }
    if not counts:
        raise TableError("it is empty.")
    name, row = max(counts, key=counts.__getitem__)
    rivals = [other for (other, _), count in counts.items() if count == counts[name, row] > 1]
    if rivals := [other for other in rivals if other != name]:
        raise TableError(
            f"its sheets {name!r} and {rivals[0]!r} both hold a log. Put them in one sheet, or "
            "give the one that you mean as data=pandas.read_excel(FILE, SHEET)."
        )
    sheet = sheets[name].set_axis(sheets[name].index + 1)
    names = [str(cell).strip() for cell in sheet.iloc[row].fillna("")]
    return Sheet(names, sheet.iloc[row + 1 :].dropna(how="all").infer_objects())


def _from_frame(frame: pd.DataFrame, known: Collection[str]) -> Sheet:
    """An index counts as a column if it has a name, or holds times."""
    columns = [
        (".".join(filter(None, map(str, name))) if isinstance(name, tuple) else name, cells)
        for name, cells in frame.items()
    ]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        if name is None and isinstance(values, pd.DatetimeIndex | pd.PeriodIndex):
            name = "timestamp"
        if name is not None and name not in frame.columns:
            columns.append((name, pd.Series(values)))
    return _from_arrays(columns, known)


def _from_arrays(arrays: list[tuple[object, object]], known: Collection[str]) -> Sheet:
    """Rows count from 0. An array of another length than the log's is no part of it."""
    blocks = [block for name, values in arrays for block in _blocks(str(name), values, known)]
    used = [(name, block) for name, block in blocks if _is_known(name, known)] or blocks
    if not used:
        raise TableError("it has no columns.")
    of_actions = [(name, block) for name, block in used if stem(_first_key(name)) in ACTIONS]
    leader, size = next((name, len(block)) for name, block in of_actions or used)
    names, parts = list[str](), list[pd.DataFrame]()
    for name, block in blocks:
        has_final = stem(_first_key(name)) in OBSERVATIONS and len(block) == size + 1
        if len(block) == size or has_final:
            width = block.shape[1]
            names += [name] if width == 1 else [f"{name}.{number}" for number in range(width)]
            parts.append(block)
        elif _is_known(name, known):
            raise TableError(
                f"{name!r:.80} has {len(block):,} rows, and {leader!r:.80} has {size:,}. "
                "Each array needs a row for each step."
            )
    return Sheet(names, pd.concat(parts, axis=1, ignore_index=True))


def _is_known(name: str, known: Collection[str]) -> bool:
    return count_known([name], known) > 0


def _blocks(
    name: str, values: object, known: Collection[str]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """An array as columns, with a row for each step. A mapping has an array for each key."""
    name = name.replace("/", ".") if stem(_first_key(name)) in OBSERVATIONS else name
    if isinstance(values, Mapping | pd.DataFrame):
        for key, part in values.items():
            yield from _blocks(f"{name}.{key}", part, known)
    elif isinstance(values, list | tuple | pd.Series):
        yield from _blocks_of_column(name, pd.Series(values).reset_index(drop=True), known)
    elif (array := np.asarray(values)).ndim:
        yield name, _as_block(name, array, known)


def _blocks_of_column(
    name: str, cells: pd.Series, known: Collection[str]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each of its cells may be a mapping or an array."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object).infer_objects()
    filled = cells.dropna()
    first = next(iter(filled.head(1)), None)
    if isinstance(first, Mapping):
        nested = pd.DataFrame(filled.tolist(), filled.index).reindex(cells.index)
        yield from _blocks(name, nested, known)
    elif not pd.api.types.is_list_like(first):
        yield name, cells.to_frame()
    elif len({np.shape(cell) for cell in filled}) == 1:
        block = _as_block(name, np.stack(filled.tolist()), known)
        yield name, block.set_axis(filled.index).reindex(cells.index)
    elif _is_known(name, known):
        raise TableError(f"the rows of {name!r:.80} differ in length. Each row must be one step.")


def _as_block(name: str, array: np.ndarray, known: Collection[str]) -> pd.DataFrame:
    if (width := math.prod(array.shape[1:])) > MOST_COLUMNS:
        if _is_known(name, known):
            raise TableError(
                f"a row of {name!r:.80} has {width:,} numbers, and may have {MOST_COLUMNS:,}. "
                "Use Minari."
            )
        return pd.DataFrame(index=range(len(array)))
    array = array.astype(str) if array.dtype.kind == "S" else array
    return pd.DataFrame(array.reshape(len(array), width), copy=False)
