"""A dataset's manifest. It is written last, so a dataset exists whole or not at all."""

import hashlib
import json
from typing import Annotated, Any, Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt

from hotdist import storage
from hotdist.data.records import MAX_FEATURES
from hotdist.errors import InputError, StorageError
from hotdist.settings.ingest import InnerLabels

MANIFEST = "manifest.json"
FORMAT: Final = "hotdist-dataset"
VERSION: Final = 1
FOLDER_PATTERN = r"shards-[0-9a-f]{12}"

Count = Annotated[int, Field(ge=0, lt=2**63)]


def checksum(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()


def json_checksum(value: Any) -> str:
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
    version: Literal[1]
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
    label_weights: list[NonNegativeFloat]

    def write(self, url: str) -> None:
        content = self.model_dump(mode="json")
        content["checksum"] = json_checksum(content)
        storage.write_bytes(storage.join(url, MANIFEST), json.dumps(content, indent=1).encode())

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


def damaged(url: str, problem: str) -> InputError:
    return InputError(f"{storage.redact(url)} {problem}. Restore it, or ingest the data again.")
