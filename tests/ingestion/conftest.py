from tests.data.conftest import desk, small_chunks

__all__ = ["desk", "small_chunks"]
