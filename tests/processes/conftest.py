from tests.engine.conftest import notes, project

__all__ = ["notes", "project"]
