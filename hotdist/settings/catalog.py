"""Options of the commands that fetch named corpora: `catalog`, `run` and `reproduce`."""

from typing import Literal

from pydantic import Field

from hotdist.settings.base import Settings


class CatalogSettings(Settings):
    catalog: str | None = Field(
        None, description="a folder of your own entries (default: $HOTDIST_CATALOG)"
    )
    cache: str | None = Field(
        None, description="where fetched files are kept (default: $HOTDIST_CACHE, ~/.cache/hotdist)"
    )
    mirror: str | None = Field(
        None, description="a folder or URL to fetch files from, by name (default: $HOTDIST_MIRROR)"
    )


class ReproduceSettings(CatalogSettings):
    tasks: list[Literal["mcat", "ccat", "ecat", "20news"]] = Field(
        [], description="mcat, ccat, ecat or 20news; may be repeated (default: all four)"
    )
    splits: int = Field(50, ge=1, le=10_000, description="random splits of each task")
    seed: int = Field(0, ge=0, description="seeds the splits")
    rcv1_sample: str | None = Field(
        None,
        description="a folder of multi-label *.libsvm files and rcv1.topics.hier.orig, in place "
        "of the catalog's full corpus",
    )
    news_archive: str | None = Field(
        None, description="an archive of 20 Newsgroups, in place of the catalog's"
    )
    scratch: str | None = Field(
        None, description="a folder or URL that the workers can reach (default: a temporary one)"
    )
