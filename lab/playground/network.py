"""Listening, and which names the server answers to."""

import socket
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any, Self
from urllib.parse import urlsplit

from flask import Flask
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from mirrorlab.common.errors import InputError, log


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, UnicodeError) as error:
        cause = str(error).partition(" (while")[0].rpartition("] ")[2]
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. Name another --host or --port.") from None


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    name = "localhost" if ip_address(host).is_unspecified else f"[{host}]" if ":" in host else host
    return f"http://{name}:{port}/"


@dataclass(frozen=True)
class Hosts:
    """A foreign site can point a name of its own at this machine, so only known names are answered."""

    names: frozenset[str] = frozenset({"localhost"})
    exposed: bool = False  # then any numeric address is answered, too

    @classmethod
    def of(cls, address: str, names: Iterable[str]) -> Self:
        """For a server that listens on this numeric address."""
        if exposed := not ip_address(address).is_loopback:
            log.warning(
                "Listening on %s, without a password or encryption: whoever can reach this machine can use the "
                "models, see test images and add ratings.",
                address,
            )
        known = ["localhost", *names, socket.gethostname()] if exposed else ["localhost", *names]
        return cls(frozenset(map(str.lower, known)), exposed)

    def admits(self, header: str) -> bool:
        """Any port will do, since a tunnel may change it."""
        try:
            name = urlsplit(f"//{header}").hostname or ""
            return name in self.names or ip_address(name).is_loopback or self.exposed
        except ValueError:
            return False


class _Unlogged(WSGIRequestHandler):
    def log_request(self, *_: Any) -> None:
        """Standard error is kept for warnings."""


def server_on(listener: socket.socket, app: Flask) -> BaseWSGIServer:
    host, port = listener.getsockname()[:2]
    return make_server(host, port, app, threaded=True, request_handler=_Unlogged, fd=listener.fileno())
