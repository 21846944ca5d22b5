"""Reading over a network, where listing may be forbidden. fsspec retries failed requests."""

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.storage import WrapperStore
lazy import aiohttp

from dlms_dist.io.files import read_bytes
from dlms_dist.io.locations import explained, redact

#: The files in which Zarr's two formats describe an array or a group.
METADATA = ("zarr.json", ".zarray", ".zattrs", ".zgroup", ".zmetadata")


class RequestError(OSError):
    """A server did not give what was asked for, which says nothing about the data."""


class RemoteStore(WrapperStore):
    """A store at a URL, for reading.

    S3 says "forbidden" for an absent key to those who may not list, and Zarr finds a store's
    format by asking for the metadata of each. So forbidden metadata count as absent, and
    ``refusal`` keeps the error, to be raised if there turn out to be none.
    """

    refusal: OSError | None = None

    # The wrapped store's own would go around ``get``.
    get_ranges = Store.get_ranges  # type: ignore[assignment]

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            value = await super().get(key, prototype, byte_range)
        except Exception as error:  # each client has its own ways to fail
            is_forbidden = isinstance(error, PermissionError) or _status(error) == 403
            if is_forbidden and key.endswith(METADATA):
                self.refusal = PermissionError(f"it is absent or forbidden ({redact(error)})")
                return None
            problem = "is absent or forbidden" if is_forbidden else "could not be fetched"
            raise RequestError(f"{key} {problem} ({redact(error) or 'timed out'})") from None
        # A simple server ignores the range, and sends the whole file.
        match byte_range:
            case RangeByteRequest(start, end) if value is not None and len(value) > end - start:
                return value[start:end]
            case SuffixByteRequest(size) if value is not None:
                return value[-size:]
        return value


def fetch(location: str) -> bytes:
    """The content of the file at an absolute path or URL."""
    with explained(f"cannot read {location}"):
        return read_bytes(location)


def _status(error: Exception) -> int | None:
    return error.status if isinstance(error, aiohttp.ClientResponseError) else None
