"""Options that say where catalog entries and their files are."""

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
