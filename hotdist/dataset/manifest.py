"""A dataset's manifest. It is written last, so a dataset exists whole or not at all."""

import hashlib
import json
import re
from typing import Annotated, Any, Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt

from hotdist import storage
from hotdist.errors import InputError, StorageError
from hotdist.io.records import MAX_FEATURES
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


class Manifest(Stored):
    format: Literal["hotdist-dataset"]
    version: Literal[1, 2, 3]
    folder: str = Field(pattern=f"^{FOLDER_PATTERN}$")
    n_features: int = Field(ge=1, le=MAX_FEATURES)
    inner_labels: InnerLabels
    settings: dict[str, Any]  # as given to ingest
    understood: dict[str, Any]  # what ingest found and inferred
    rows_read: Count
    dropped: dict[str, NonNegativeInt]
    features: StoredFile
    parsed: StoredFile | None  # the index of the parsed files, if they were kept
    shards: list[Shard] = Field(min_length=1)
    taxonomy: dict[str, Any]
    label_counts: list[Count]
    label_weights: list[NonNegativeFloat]  # the root has that of the rows with no label
    dense_weights: dict[str, float] = {}  # of the blocks that shards hold as columns of their own
    node_counts: list[Count] | None = None  # only where rows have sets of labels

    def write(self, url: str) -> None:
        content = self.model_dump(mode="json")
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
