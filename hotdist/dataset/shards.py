"""Shards: plain Parquet files of featurised rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp

from hotdist.dataset.rows import Rows
from hotdist.io.records import Records, has, make_records, pack, unpack
from hotdist.lazy_sparse import SparseRows
from hotdist.taxonomy import ROOT, Taxonomy


def _list_of(kind: pa.DataType) -> pa.DataType:
    return pa.list_(pa.field("element", kind, nullable=False))


SHARD_SCHEMA = pa.schema(
    [
        pa.field("row", pa.int64(), nullable=False),  # in the sources, from 0
        pa.field("id", pa.large_string()),
        pa.field("key", pa.uint64(), nullable=False),
        pa.field("label", pa.large_string(), nullable=False),
        pa.field("node", pa.int32(), nullable=False),
        pa.field("nodes", _list_of(pa.int32())),  # a set of labels, with all their ancestors
        pa.field("weight", pa.float32(), nullable=False),
        pa.field("indices", _list_of(pa.int32()), nullable=False),
        pa.field("values", _list_of(pa.float32()), nullable=False),
        pa.field("text", pa.large_string()),
        pa.field("numbers", _list_of(pa.float64())),
        pa.field("categories", pa.large_string()),
        # Dense kinds are kept here alone, before any weight, and not among `indices` and `values`.
        pa.field("vector", _list_of(pa.float32())),
        pa.field("embedding", _list_of(pa.float32())),
    ]
)


def encode_shard(rows: Rows, records: Records, taxonomy: Taxonomy, n_dense: int) -> memoryview:
    """Return a Parquet file of `rows`, with the ids and raw inputs of their `records`."""
    sparse = rows.features[:, :-n_dense] if n_dense else rows.features
    starts = sparse.indptr.astype(np.int32)
    labels, sets = np.maximum(rows.labels, ROOT), rows.label_sets
    nodes, codes = np.unique(labels, return_inverse=True)
    columns = {
        "row": records["row"],
        "id": records["id"],
        "key": rows.keys,
        "label": pa.array([taxonomy.names[node] for node in nodes]).take(codes),
        "node": labels,
        "nodes": pa.nulls(len(rows)) if sets is None else _lists(sets.indptr, sets.indices),
        "weight": rows.weights,
        "indices": _lists(starts, sparse.indices.astype(np.int32, copy=False)),
        "values": _lists(starts, sparse.data),
        "text": records["text"],
        "numbers": _unpacked(records, "numbers", np.float64),
        "categories": records["categories"],
        "vector": _unpacked(records, "vector", np.float32),
        "embedding": _unpacked(records, "embedding", np.float32),
    }
    sink = pa.BufferOutputStream()
    # Features are neither compressed nor dictionary-coded: they are read at every start of a fit.
    pq.write_table(
        pa.table(columns, schema=SHARD_SCHEMA),
        sink,
        compression={"text": "zstd", "id": "zstd", "numbers.list.element": "zstd"},
        use_dictionary=["label", "node", "nodes.list.element", "weight", "categories"],
        write_statistics=False,
        write_batch_size=1 << 16,
        data_page_size=1 << 18,
    )
    return memoryview(sink.getvalue())


def _unpacked(records: Records, name: str, dtype: type) -> pa.Array:
    """Turn a column of packed numbers into lists, which any Parquet reader can open."""
    if not has(records, name):
        return pa.nulls(len(records))
    starts, values = unpack(records[name], dtype)
    return _lists(starts.astype(np.int32), values)


def _lists(starts: np.ndarray, values: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(starts, values, _list_of(pa.from_numpy_dtype(values.dtype)))


def decode_shard(content: bytes, names: Sequence[str]) -> dict[str, pa.Array]:
    """Return the named columns. Raises ValueError or an Arrow error unless they are well formed."""
    file = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False)
    table = file.read(names, use_threads=False)
    if table.schema != pa.schema(map(SHARD_SCHEMA.field, names)):
        raise ValueError("its columns are not a shard's")
    table.validate(full=not {"text", "id", "categories"}.isdisjoint(names))
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(names, table.columns, strict=True)
    }


def own_array(column: pa.Array) -> np.ndarray:
    """View a freshly read column as a writable array: kernels compile anew for read-only ones."""
    dtype = column[:0].to_numpy().dtype  # to_pandas_dtype needs pandas in some versions of Arrow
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
    if len(indices) and indices.view(np.uint32).max() >= width:
        raise ValueError("a feature index is out of range")
    if not np.isfinite(values).all():
        raise ValueError("a value is not finite")
    return SparseRows(starts, indices, values).to_csr(width)


def checked_sets(column: pa.Array, node_counts: np.ndarray) -> sp.csr_array:
    """Return the stored sets of labels, if all their nodes are among those counted."""
    nodes = own_array(column.values)
    in_tree = nodes.min(initial=1) > ROOT and nodes.max(initial=0) < len(node_counts)
    if column.null_count or not (in_tree and node_counts[nodes].all()):
        raise ValueError("a label is not among the manifest's")
    starts = column.offsets.to_numpy()
    return SparseRows(starts, nodes, np.ones(len(nodes), bool)).to_csr(len(node_counts))


def as_records(columns: dict[str, pa.Array]) -> Records:
    """Return a shard's columns in the form that readers give."""
    packed = {
        name: pack(column.offsets.to_numpy(), own_array(column.values))
        for name, column in columns.items()
        if pa.types.is_list(column.type) and not column.null_count
    }
    plain = {name: column for name, column in columns.items() if not pa.types.is_list(column.type)}
    return make_records(columns["row"], **plain, **packed)
