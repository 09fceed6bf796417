"""A dataset's manifest. It is written last, so a dataset exists whole or not at all."""

import hashlib
import json
import re
from typing import Annotated, Any, Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt

from hotdist import storage
from hotdist.errors import InputError, StorageError
from hotdist.features.tokens import TermOptions
from hotdist.io.conventions import MAX_FEATURES
from hotdist.settings.files import FormatName
from hotdist.settings.ingest import InnerLabels

MANIFEST = "manifest.json"
FORMAT: Final = "hotdist-dataset"
VERSION: Final = 3
FOLDER_PATTERN = r"shards-[0-9a-f]{12}"
# All that ingest writes in such a folder, and the drafts that a killed one leaves.
_OWN_FILES = r"part-\d+\.parquet|_(features\.zip|parsed|parsed\.json|unfinished)|\.hotdist-draft-.*"

Count = Annotated[int, Field(ge=0, lt=2**63)]


def checksum(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def json_checksum(value: object) -> str:
    return checksum(json.dumps(value, sort_keys=True).encode())


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class StoredFile(Stored):
    name: str = Field(pattern=r"^\w[\w.-]*$")  # in the manifest's folder of shards
    size: NonNegativeInt
    sha256: str

    def read(self, folder: str) -> bytes:
        """Return the content, or name the file if it is missing, cut off or changed."""
        url = storage.join(folder, self.name)
        try:
            content = storage.read_bytes(url)
        except StorageError:
            if storage.exists(url):
                raise
            raise damaged(url, "is missing") from None
        if len(content) != self.size:
            problem = f"is cut off or damaged: it has {len(content):,} bytes, not {self.size:,}"
            raise damaged(url, problem)
        if checksum(content) != self.sha256:
            raise damaged(url, "is damaged: its checksum does not match")
        return content


class Shard(StoredFile):
    rows: Annotated[Count, Field(gt=0)]
    nonzeros: Count


class Understood(Stored):
    """What ingest found and inferred. A fact that does not apply to the rows is not stored."""

    formats: list[FormatName]
    files: int
    files_reused: int
    files_skipped: int
    first_files: list[str]
    first_skipped: list[str]
    sheets: list[str] = []
    # These have the names and meanings of `ReadSettings`.
    text_columns: list[str]
    number_columns: list[str]
    category_columns: list[str] = []
    vector_columns: list[str] = []
    label_columns: list[str]
    indicator_columns: list[str] = []
    id_column: str | None
    weight_column: str | None
    index_base: int | None
    label_separator: str | None
    label_lists: str | None = None

    unused_columns: list[str]
    leaking_columns: list[str] = []  # left out for giving the label away
    text_features: TermOptions | None
    encoder: str | None = None
    block_weights: dict[str, float] = {}
    scaled_numbers: bool
    rows_mapped: int = 0
    rows_split_by_map: int = 0
    split_rows: int
    rows_with_several_labels: int = 0
    rows_with_no_label: int = 0
    texts_embedded: int = 0
    embeddings_reused: int = 0
    rows_without_features: int
    empty_number_cells: int


class Manifest(Stored):
    format: Literal["hotdist-dataset"]
    version: Literal[1, 2, 3]
    folder: str = Field(pattern=f"^{FOLDER_PATTERN}$")
    n_features: int = Field(ge=1, le=MAX_FEATURES)
    inner_labels: InnerLabels
    settings: dict[str, Any]  # as given to ingest
    understood: Understood
    rows_read: Count
    dropped: dict[str, NonNegativeInt]
    features: StoredFile
    parsed: StoredFile | None  # the index of the parsed files, if they were kept
    shards: list[Shard] = Field(min_length=1)
    taxonomy: dict[str, Any]
    label_counts: list[Count]
    label_weights: list[NonNegativeFloat]  # the root has that of the rows with no label
    dense_weights: dict[str, float] = {}  # of the kinds that shards hold as columns of their own
    node_counts: list[Count] | None = None  # only where rows have sets of labels

    def write(self, url: str) -> None:
        content = self.model_dump(mode="json", exclude_unset=True)
        content["checksum"] = json_checksum(content)
        # One key a line: `indent` would give every node of a large tree several lines.
        lines = ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in content.items())
        storage.write_bytes(storage.join(url, MANIFEST), f"{{\n{lines}\n}}\n".encode())

    @classmethod
    def read(cls, url: str) -> Self:
        address = storage.join(url, MANIFEST)
        if not storage.exists(address):
            reason = f"has no {MANIFEST}" if storage.exists(url) else "does not exist"
            raise InputError(
                f"{storage.redact(url)} is not a dataset: it {reason}. Make one with "
                "`hotdist ingest`."
            )
        try:
            content = json.loads(storage.read_bytes(address))
            if content["format"] == FORMAT and content["version"] > VERSION:
                raise InputError(
                    f"{storage.redact(url)} has dataset format {content['version']}, newer than "
                    f"the {VERSION} that this hotdist reads. Upgrade hotdist, or ingest again."
                )
            if content.pop("checksum") != json_checksum(content):
                raise ValueError
            return cls.model_validate(content)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, RecursionError):
            raise damaged(address, "is damaged, or is not hotdist's") from None


def remove_shards(url: str, keep: str = "") -> None:
    """Remove the folders of shards but `keep`, and spare any file that a user put in one."""
    for name in storage.list_names(url):
        if re.fullmatch(FOLDER_PATTERN, name) and name != keep:
            storage.remove_own(storage.join(url, name), _OWN_FILES)


def remove_dataset(url: str) -> None:
    """Remove the manifest and the shards, and leave whatever else was put in the folder."""
    remove_shards(url)
    storage.remove_own(url, re.escape(MANIFEST))


def damaged(url: str, problem: str) -> InputError:
    return InputError(f"{storage.redact(url)} {problem}. Restore it, or ingest the data again.")
