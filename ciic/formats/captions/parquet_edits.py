"""Writing a Parquet file again, with the types and codecs that it had."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from captioner.errors import InputError

from .rows import Row, swept

_GROUP_BYTES = 16 << 20


@contextlib.contextmanager
def opened(file: Path, int96_unit: str = "us") -> Iterator[Any]:
    """In nanoseconds, INT96 dates outside the years 1677 to 2262 would wrap around."""
    from pyarrow import ArrowException, parquet

    try:
        # With a buffer, a large row group is not read at once.
        with parquet.ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
        ) as table:
            yield table
    except ArrowException as error:
        raise InputError(f"{file}: cut off, or not Parquet ({error}). Copy again.") from error


def values_of(batch: Any) -> Any:
    """Without times, which Python cannot always hold."""
    is_time = re.compile(r"\b(timestamp|time64|duration)\[").search
    return batch.select(
        [k for k, f in enumerate(batch.schema) if not is_time(str(f.type))]
    ).to_pylist()


def obstacle_in(file: Path, _: bool) -> str:
    """Spark's INT96 times are kept, to the microsecond."""
    with opened(file) as coarse, opened(file, "ns") as fine:
        if not (paths := _int96_columns(coarse)):
            return ""
        if any(each.logical_type.type == "TIMESTAMP" for each in coarse.schema):
            return "it has both INT96 times and others"
        if not set(paths) <= set(coarse.schema_arrow.names):
            return "it has INT96 times inside a list or a record"
        for pair in zip(
            *(each.iter_batches(columns=paths) for each in (coarse, fine)), strict=True
        ):
            for name in paths:
                micro, nano = (each[name].cast("int64").fill_null(0).to_numpy() for each in pair)
                # Both sides wrap around alike.
                if (micro * 1000 != nano).any():
                    return f"its INT96 column {name!r} has nanoseconds"
    return ""


def _int96_columns(table: Any) -> list[str]:
    return [each.path for each in table.schema if each.physical_type == "INT96"]


def write_parquet(file: Path, rows: Iterator[Row], out: Path) -> None:
    """A row's `source` is its batch."""
    import pyarrow as pa
    from pyarrow import parquet

    with opened(file) as table:
        schema, has_int96 = table.schema_arrow, bool(_int96_columns(table))
        count = len(table.schema) if table.num_row_groups else 0
        first = [table.metadata.row_group(0).column(k) for k in range(count)]
    codecs = {c.path_in_schema: c.compression.replace("UNCOMPRESSED", "none") for c in first}
    with parquet.ParquetWriter(
        out,
        schema,
        compression=codecs,
        use_deprecated_int96_timestamps=has_int96,
        # The codecs go by the names of a list's items, which older writers chose otherwise.
        use_compliant_nested_type=not any(".list.item" in path for path in codecs),
    ) as writer:
        group, size = [], 0
        while own := list(itertools.islice(rows, 1)):
            own += itertools.islice(rows, len(batch := own[0].source) - 1)
            if any(row.is_changed for row in own):
                batch = _edited(batch, own)
            # By slices, since Arrow cannot filter every type.
            dropped = [-1, *(k for k, row in enumerate(own) if row.is_dropped), len(own)]
            group += [batch[a + 1 : b] for a, b in itertools.pairwise(dropped) if b > a + 1]
            if (size := size + batch.nbytes) > _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group, schema))
                group, size = [], 0
        writer.write_table(pa.Table.from_batches(group, schema))


def _edited(batch: Any, rows: list[Row]) -> Any:
    """Only the columns with a new text pass through Python's values."""
    import pyarrow as pa

    old, new = values_of(batch), [swept(row.tree) for row in rows]
    for name in {n for a, b in zip(old, new, strict=True) for n in a if a[n] != b[n]}:
        field = batch.schema.field(name)
        column = pa.array([row[name] for row in new], field.type)
        batch = batch.set_column(batch.schema.get_field_index(name), field, column)
    return batch
