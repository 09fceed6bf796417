from tests.pipeline.conftest import isolated

__all__ = ["isolated"]
