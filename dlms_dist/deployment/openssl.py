"""Keeps one broken TLS connection from breaking a process's healthy ones.

When a peer has gone, Python raises ``BrokenPipeError`` or the like and leaves that error in
OpenSSL's queue, which all connections of a thread share. The next one that only has to wait for
data then gets the same error. Dask serves every connection from one thread, so a scheduler would
drop its clients and workers whenever one of them left.

See https://github.com/python/cpython/issues/148594. Dask can ``--preload`` this module.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress


def _clearing[**P, T](method: Callable[P, T]) -> Callable[P, T]:
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except ssl.SSLError:  # Python has emptied the queue
            raise
        except OSError:
            # No function empties the queue, but a refused list of ciphers does so on its way.
            with suppress(ssl.SSLError):
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("")
            raise

    return call


class _Socket(ssl.SSLSocket):
    do_handshake = _clearing(ssl.SSLSocket.do_handshake)
    read = _clearing(ssl.SSLSocket.read)
    send = _clearing(ssl.SSLSocket.send)


def dask_setup(server: object = None) -> None:
    """Have this process's new TLS connections leave no error behind."""
    ssl.SSLContext.sslsocket_class = _Socket
