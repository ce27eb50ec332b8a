"""The conversion of Parquet data to a `Table`, which is the same for a loaded file and a streamed one."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
lazy import pyarrow as pa

from mixtura.errors import InputError
from mixtura.io.formats import from_frame
from mixtura.runtime.parquet import ParquetSource
from mixtura.schema.names import deduplicate_names
from mixtura.schema.table import Table

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_LOADED_BATCH_ROWS = 2**20


def read_parquet(source: ParquetSource) -> Table:
    """All rows of `source`."""
    fields = map_field_names(source)
    batches = list(source.batches(list(fields.values()), _LOADED_BATCH_ROWS)) if fields else []
    return convert_batches(source, batches, fields) if batches else Table(pd.DataFrame())


def map_field_names(source: ParquetSource) -> dict[str, str]:
    """The field of each column. As in `from_frame`, an index comes first if it has a name or holds text."""
    schema = source.schema
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{source.path} has several columns of one name. Rename them.")
    fields = [
        field
        for field in source.index_fields
        if not _UNNAMED_INDEX.fullmatch(field) or "string" in str(schema.field(field).type)
    ]
    fields += [field for field in schema.names if field not in source.index_fields]
    names = deduplicate_names("index" if _UNNAMED_INDEX.fullmatch(field) else field for field in fields)
    return dict(zip(names, fields, strict=True))


def convert_batches(
    source: ParquetSource, batches: list[Any], fields: Mapping[str, str], first_row: int = 1
) -> Table:
    """The `fields` of Arrow record batches of `source`, under their column names."""
    try:
        table = pa.concat_tables(map(pa.table, batches), promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"The files of {source.path} have incompatible column types ({error}).") from error
    data = pd.DataFrame({name: _convert_column(table[field]) for name, field in fields.items()}, copy=False)
    index_names = tuple(name for name, field in fields.items() if field in source.index_fields)
    return replace(from_frame(data, first_row), index_names=index_names)


def _convert_column(column: Any) -> pd.Series:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_float16(column.type):  # pandas cannot hash float16
        return column.cast(pa.float32()).to_pandas()
    if pa.types.is_integer(column.type) and column.null_count:  # as floats, long identifiers lose digits
        nullable = pd.UInt64Dtype() if pa.types.is_uint64(column.type) else pd.Int64Dtype()
        return column.to_pandas(types_mapper=lambda _: nullable)
    if "binary" in str(column.type) and not pa.types.is_nested(column.type):
        return column.to_pandas().map(_format_bytes, na_action="ignore")
    return column.to_pandas()


def _format_bytes(cell: bytes) -> str:
    """Text, which some writers store as binary, or else hexadecimal digits."""
    text = cell.decode(errors="surrogateescape")
    return text if text.isprintable() else f"0x{cell.hex()}"
