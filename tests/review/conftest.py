"""The commands' fixtures serve the calls that they are built on."""

from tests.cli.conftest import dlms, photos, rows, scratch

__all__ = ["dlms", "photos", "rows", "scratch"]
