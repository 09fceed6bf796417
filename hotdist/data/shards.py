"""Shards: plain Parquet files of featurised rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp

from hotdist.data.records import Records, has, make_records, pack, sparse_rows, unpack
from hotdist.data.rows import Rows
from hotdist.taxonomy import Taxonomy


def _list_of(kind: pa.DataType) -> pa.DataType:
    return pa.list_(pa.field("element", kind, nullable=False))


SHARD_SCHEMA = pa.schema(
    [
        pa.field("row", pa.int64(), nullable=False),  # in the sources, from 0
        pa.field("id", pa.large_string()),
        pa.field("key", pa.uint64(), nullable=False),
        pa.field("label", pa.large_string(), nullable=False),
        pa.field("node", pa.int32(), nullable=False),
        pa.field("weight", pa.float32(), nullable=False),
        pa.field("indices", _list_of(pa.int32()), nullable=False),
        pa.field("values", _list_of(pa.float32()), nullable=False),
        pa.field("text", pa.large_string()),
        pa.field("numbers", _list_of(pa.float64())),
    ]
)


def encode_shard(rows: Rows, records: Records, taxonomy: Taxonomy) -> pa.Buffer:
    """Return a Parquet file of `rows`, with the id, text and raw numbers of their `records`."""
    starts = rows.features.indptr.astype(np.int32)
    nodes, codes = np.unique(rows.labels, return_inverse=True)
    number_starts, numbers = unpack(records["numbers"], np.float64)
    columns = {
        "row": records["row"],
        "id": records["id"],
        "key": rows.keys,
        "label": pa.array([taxonomy.names[node] for node in nodes]).take(codes),
        "node": rows.labels,
        "weight": rows.weights,
        "indices": _lists(starts, rows.features.indices.astype(np.int32, copy=False)),
        "values": _lists(starts, rows.features.data),
        "text": records["text"],
        "numbers": _lists(number_starts.astype(np.int32), numbers)
        if has(records, "numbers")
        else pa.nulls(len(records)),
    }
    sink = pa.BufferOutputStream()
    # Features are neither compressed nor dictionary-coded: they are read at every start of a fit.
    pq.write_table(
        pa.table(columns, schema=SHARD_SCHEMA),
        sink,
        compression={"text": "zstd", "id": "zstd", "numbers.list.element": "zstd"},
        use_dictionary=["label", "node", "weight"],
        write_statistics=False,
        write_batch_size=1 << 16,
        data_page_size=1 << 18,
    )
    return sink.getvalue()


def _lists(starts: np.ndarray, values: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(starts, values, _list_of(pa.from_numpy_dtype(values.dtype)))


def decode_shard(content: bytes, names: Sequence[str]) -> dict[str, pa.Array]:
    """Return the named columns. Raises ValueError or an Arrow error unless they are well formed."""
    file = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False)
    table = file.read(names, use_threads=False)
    if table.schema != pa.schema(map(SHARD_SCHEMA.field, names)):
        raise ValueError("its columns are not a shard's")
    table.validate(full="text" in names or "id" in names)
    chunked = {name: table[name] for name in names}
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in chunked.items()
    }


def own_array(column: pa.Array) -> np.ndarray:
    """View a freshly read column as a writable array: kernels compile anew for read-only ones."""
    dtype = np.dtype(column.type.to_pandas_dtype())
    if not len(column):
        return np.zeros(0, dtype)
    view = np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)
    return np.require(view, requirements=["W", "A"])


def checked_features(columns: dict[str, pa.Array], width: int) -> sp.csr_array:
    """Return the stored features, once it is certain that a kernel can follow them."""
    starts = columns["indices"].offsets.to_numpy()
    indices, values = own_array(columns["indices"].values), own_array(columns["values"].values)
    if not (
        np.array_equal(starts, columns["values"].offsets.to_numpy())
        and starts[0] == 0
        and starts[-1] == len(indices) == len(values)
        and np.all(starts[1:] >= starts[:-1])
    ):
        raise ValueError("its indices and values differ in length")
    if indices.view(np.uint32).max(initial=0) >= width:
        raise ValueError("a feature index is out of range")
    if not np.isfinite(values).all():
        raise ValueError("a value is not finite")
    return sparse_rows(starts, indices, values, width)


def as_records(columns: dict[str, pa.Array]) -> Records:
    """Return a shard's columns in the form that readers give."""
    packed = {
        name: pack(column.offsets.to_numpy(), own_array(column.values))
        for name, column in columns.items()
        if pa.types.is_list(column.type) and not column.null_count
    }
    plain = {name: column for name, column in columns.items() if not pa.types.is_list(column.type)}
    return make_records(columns["row"], **plain, **packed)
