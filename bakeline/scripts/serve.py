"""Runs a tf.data service dispatcher, or a worker, until it is stopped.

  bakeline serve --role=dispatcher --port=5050
  bakeline serve --role=worker --dispatcher=localhost:5050

The service has no authentication, and runs any graph that it is sent. So it accepts only this
machine's connections, unless --listen=all is given.

TensorFlow binds every address, and the socket is tied to the loopback interface a few milliseconds
after it opens, which needs Linux.
"""

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from absl import flags

from bakeline.errors import ConfigError
from bakeline.scripts import console
from bakeline.tools import quiet_tensorflow

_DISPATCHER_PORT = 5050


def main(argv: Sequence[str]) -> None:
    values = console.parse_command(_flags(), argv, about=__doc__)
    console.require(values, "role")
    if values.role == "worker":
        console.require(values, "dispatcher")
    if values.listen == "loopback" and sys.platform != "linux":
        raise console.UsageError("--listen=loopback needs Linux. Use --listen=all, and a firewall.")
    quiet_tensorflow.start()
    with _confined_to_loopback() if values.listen == "loopback" else contextlib.nullcontext():
        server, address = _start(values)
    print(f"The {values.role} is serving at {address}.", flush=True)
    try:
        threading.Event().wait()  # the server's own join() would not let a signal through
    finally:
        server.stop()


def _flags() -> flags.FlagValues:
    values = flags.FlagValues()
    flags.DEFINE_enum(
        "role",
        None,
        ["dispatcher", "worker"],
        "Required: dispatcher or worker.",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "port",
        None,
        f"0 takes a free one. Default: {_DISPATCHER_PORT} for a dispatcher, 0 for a worker.",
        0,
        65535,
        flag_values=values,
    )
    flags.DEFINE_string(
        "dispatcher", None, "For a worker: its dispatcher, as host:port.", flag_values=values
    )
    flags.DEFINE_enum(
        "listen",
        "loopback",
        ["loopback", "all"],
        "Which network interfaces accept connections: loopback or all.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "hostname",
        None,
        "With --listen=all, the name by which trainers reach this machine. By default, its own.",
        flag_values=values,
    )
    flags.DEFINE_string(
        "work_dir",
        None,
        "For a dispatcher: a folder for its journal, so that jobs survive its restart.",
        flag_values=values,
    )
    return values


def _start(values: flags.FlagValues) -> tuple[Any, str]:
    import tensorflow as tf

    service = tf.data.experimental.service
    host = "localhost" if values.listen == "loopback" else values.hostname or socket.getfqdn()
    default = _DISPATCHER_PORT if values.role == "dispatcher" else 0
    port = _free_port(default if values.port is None else values.port)
    if values.role == "dispatcher":
        config = service.DispatcherConfig(
            port=port,
            work_dir=values.work_dir,
            fault_tolerant_mode=bool(values.work_dir),
        )
        return service.DispatchServer(config), f"{host}:{port}"
    config = service.WorkerConfig(
        dispatcher_address=values.dispatcher,
        worker_address=f"{host}:{port}",
        port=port,
        heartbeat_interval_ms=1000,
    )
    return service.WorkerServer(config), f"{host}:{port}"


def _free_port(port: int) -> int:
    """gRPC would share a port that another server has, and each would get some of the calls."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise ConfigError(
            f"Port {port} cannot be used ({error.strerror}). Give another --port."
        ) from None


@contextlib.contextmanager
def _confined_to_loopback() -> Iterator[None]:
    """Ties the listening sockets that open inside it to the loopback interface.

    TensorFlow's servers always bind to every address, and offer no setting. A worker listens while
    it waits for its dispatcher, so a thread watches for the socket meanwhile.
    """
    started = threading.Event()

    def watch() -> None:
        while not started.wait(0.001):
            with contextlib.suppress(OSError):  # the last pass reports it
                _confine_listeners()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        started.set()
    if not _confine_listeners():
        raise ConfigError("The server's socket was not found, so it cannot be kept to loopback.")


def _confine_listeners() -> int:
    count = 0
    for name in os.listdir("/proc/self/fd"):
        try:
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                continue
            candidate = socket.socket(fileno=int(name))
        except OSError:  # it closed meanwhile
            continue
        try:
            is_ip = candidate.family in (socket.AF_INET, socket.AF_INET6)
            if is_ip and candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                # Only the first binding is allowed without privileges.
                if not candidate.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16):
                    candidate.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                count += 1
        finally:
            candidate.detach()
    return count
