"""A Corona session that runs three one-second tasks, one per slot.

pip install -r ../../requirements.txt  # with Python 3.15
corona idl --out idl && thrift --gen py idl/corona2013.thrift
PYTHONPATH=gen-py python3 session.py 127.0.0.1:8888
"""

import contextlib
import getpass
import itertools
import queue
import socket
import socketserver
import sys
import threading
import time
from typing import Any

from corona2013 import ClusterManagerService, SessionDriverService, ttypes
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.Thrift import TApplicationException
from thrift.transport import TSocket, TTransport

TASK_COUNT, TASK_SECONDS, HEARTBEAT_SECONDS = 3, 1, 10
host, port = sys.argv[1].rsplit(":", 1)
events: queue.Queue[tuple[str, Any]] = queue.Queue()


def call_with_retry(method: str, *args: Any) -> Any:
    """Retries method after a transport error, INTERNAL_ERROR or SafeModeException. Every method is safe to retry."""
    while True:
        connection = TSocket.TSocket(host, int(port))
        connection.setTimeout(30_000)
        try:
            connection.open()
            manager = ClusterManagerService.Client(TBinaryProtocol(TTransport.TFramedTransport(connection)))
            return getattr(manager, method)(*args)
        except TApplicationException as error:
            if error.type != TApplicationException.INTERNAL_ERROR:
                raise
        except (TTransport.TTransportException, ttypes.SafeModeException):
            pass
        finally:
            connection.close()
        time.sleep(0.5)


class CallbackHandler(socketserver.BaseRequestHandler):
    """Only enqueues each callback in events, because the manager blocks on each reply."""

    def handle(self) -> None:
        with self.request.makefile("rwb") as stream, contextlib.suppress(EOFError, OSError):
            protocol = TBinaryProtocol(TTransport.TFileObjectTransport(stream))  # callbacks are unframed
            processor = SessionDriverService.Processor(self)
            while True:
                processor.process(protocol, protocol)

    def grantResource(self, handle: str, granted: list[Any]) -> None:
        events.put(("granted", granted))

    def revokeResource(self, handle: str, revoked: list[Any], force: bool) -> None:
        events.put(("revoked", {grant.id for grant in revoked}))

    def processDeadNode(self, handle: str, node: str) -> None:
        events.put(("dead", node))


def start_callback_server() -> Any:
    """Serves callbacks on the local address of the route to the manager, and returns that address."""
    with socket.create_connection((host, int(port))) as probe:
        server = socketserver.ThreadingTCPServer((probe.getsockname()[0], 0), CallbackHandler)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return ttypes.InetAddress(*server.server_address)


def main() -> None:
    info = ttypes.SessionInfo(address=start_callback_server(), name="python example", userId=getpass.getuser())
    handle = call_with_retry("getNextSessionId")
    call_with_retry("sessionStart", handle, info)
    print("session", handle, flush=True)

    request_ids = itertools.count(1)
    pending_ids: set[int] = set()
    running_tasks: dict[int, tuple[str, float]] = {}  # (node name, end time) by request id

    def request_slot() -> None:
        request_id = next(request_ids)  # never reused, so a duplicate callback can be detected
        pending_ids.add(request_id)
        request = ttypes.ResourceRequest(id=request_id, type=ttypes.ResourceType.MAP)
        call_with_retry("requestResource", handle, [request])

    def release_task(request_id: int, reason: str) -> None:
        print(reason, request_id, "on", running_tasks.pop(request_id)[0], flush=True)
        call_with_retry("releaseResource", handle, [request_id])

    for _ in range(TASK_COUNT):
        request_slot()
    next_heartbeat = 0.0
    while pending_ids or running_tasks:
        with contextlib.suppress(queue.Empty):
            event_type, payload = events.get(timeout=0.1)
            for grant in payload if event_type == "granted" else []:
                if grant.id in pending_ids:
                    pending_ids.remove(grant.id)
                    running_tasks[grant.id] = grant.nodeName, time.monotonic() + TASK_SECONDS
                    print("started", grant.id, "on", grant.nodeName, flush=True)
            for request_id, (node, _) in list(running_tasks.items()):
                if event_type == "revoked" and request_id in payload or event_type == "dead" and node == payload:
                    release_task(request_id, "lost")
                    request_slot()
        for request_id, (_, end_time) in list(running_tasks.items()):
            if end_time <= time.monotonic():
                release_task(request_id, "finished")
        if time.monotonic() >= next_heartbeat:
            call_with_retry("sessionHeartbeat", handle)
            next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS

    with contextlib.suppress(ttypes.InvalidSessionHandle):  # raised if sessionEnd is retried after it succeeded
        call_with_retry("sessionEnd", handle, ttypes.SessionStatus.SUCCESSFUL)


if __name__ == "__main__":
    main()
