"""Scheduler addresses, and the rule for them: loopback on one machine, TLS across machines."""

import ipaddress
from urllib.parse import urlsplit

import dask
from distributed import Security
from distributed.utils import get_ip, get_ipv6

from dlms_dist.deployment.tls import find_certificates, security
from dlms_dist.io.locations import Location, redact

LOOPBACK = "127.0.0.1"
SCHEDULER_PORT = 8786
DASHBOARD_PORT = 8787


def resolve(address: str, tls: Location | None) -> tuple[str, Security]:
    """The full form of ``[tls://|tcp://]host[:port]``, and the ``Security`` to use with it.

    Only an address that is spelled with ``tcp://`` leaves this machine unencrypted.
    """
    address = address.strip()
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, SCHEDULER_PORT if parts.port is None else parts.port
    except ValueError:
        host = None
    if not host or parts.scheme not in ("", "tcp", "tls") or parts.path.strip("/"):
        raise ValueError(
            f"a scheduler's address looks like tls://HOST:{SCHEDULER_PORT}, got {redact(address)!r}"
        )
    place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if parts.scheme == "tcp":
        if tls:
            raise ValueError(f"tcp://{place} is unencrypted; write tls:// to use the certificates")
        return f"tcp://{place}", Security()
    if folder := find_certificates(tls):
        return f"tls://{place}", security(folder)
    if dask.config.get("distributed.comm.tls.ca-file", None):
        return f"tls://{place}", Security(require_encryption=True)
    if parts.scheme == "tls" or not _is_loopback(host):
        raise ValueError(
            f"{place} needs the cluster's certificates: name the folder that `dlms certificates` "
            f"made with --tls, tls= or DLMS_TLS. For a cluster without TLS, write tcp://{place}"
        )
    return f"tcp://{place}", Security()


def own_host(scheduler: str) -> str:
    """This machine's address on the interface that leads to a resolved address."""
    host = str(urlsplit(scheduler).hostname)
    if ":" in host:
        return f"[{host if _is_loopback(host) else get_ipv6(host)}]"
    return LOOPBACK if _is_loopback(host) else get_ip(host)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
