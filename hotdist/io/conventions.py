"""What reading and featurising must agree on.

A model's first answer imports this module, so it must import nothing heavy, such as Arrow.
"""

import re
import unicodedata
from functools import lru_cache

MAX_FEATURES = 100_000_000


@lru_cache(4096)
def fold(name: str) -> str:
    """Reduce a column's name to what people do not vary: 'Product  Name ' is 'product_name'."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())
