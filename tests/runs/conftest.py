from tests.pipeline.conftest import project

__all__ = ["project"]
