"""Calls a corona cluster's HTTP port with Thrift's standard client."""

import hashlib
import os
import secrets
import ssl
import time
from collections import defaultdict
from http.client import HTTPException
from typing import Any

from corona_api import Containers
from corona_api.constants import CONTAINERS_PATH
from corona_common.ttypes import OutputQuery, Stream
from corona_files import Files
from corona_files.constants import FILES_PATH, MAX_PIECE_BYTES
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.Thrift import TApplicationException
from thrift.transport.THttpClient import THttpClient

RETRY_TIMEOUT_SECONDS = 60


class RetryingClient:
    """Wraps a generated client, and retries each call round-robin across the managers for RETRY_TIMEOUT_SECONDS."""

    def __init__(self, client_class: Any, path: str) -> None:
        self.client_class = client_class
        self.urls = [f"https://{address}{path}" for address in os.environ["CORONA_ADDR"].split(",")]
        self.tls_context = ssl.create_default_context(cadata=os.environ["CORONA_CA_PEM"])

    def __getattr__(self, method: str) -> Any:
        return lambda *arguments: self.call_with_retry(method, arguments)

    def call_with_retry(self, method: str, arguments: tuple[Any, ...]) -> Any:
        headers = {"Authorization": "Bearer " + os.environ["CORONA_TOKEN"], "Corona-Call-Id": secrets.token_hex()}
        deadline = time.monotonic() + RETRY_TIMEOUT_SECONDS
        while True:
            transport = THttpClient(self.urls[0], ssl_context=self.tls_context)
            transport.setCustomHeaders(headers)
            transport.setTimeout(45_000)
            try:
                return getattr(self.client_class(TBinaryProtocol(transport)), method)(*arguments)
            except (OSError, EOFError, HTTPException, TApplicationException) as error:
                is_rejected = isinstance(error, TApplicationException) and transport.code != 503
                if is_rejected or isinstance(error, ssl.SSLCertVerificationError) or time.monotonic() > deadline:
                    raise
            finally:
                transport.close()
            self.urls.append(self.urls.pop(0))
            time.sleep(0.1)


containers = RetryingClient(Containers.Client, CONTAINERS_PATH)
files = RetryingClient(Files.Client, FILES_PATH)


def upload_file(content: bytes) -> str:
    """Uploads the part of content that the manager does not have yet, and returns content's SHA-256."""
    digest = hashlib.sha256(content).hexdigest()
    offset = files.upload(digest, len(content), 0, b"")
    while offset < len(content):
        offset = files.upload(digest, len(content), offset, content[offset : offset + MAX_PIECE_BYTES])
    return digest


def read_output_files(session: str, container: str) -> dict[str, bytes]:
    """Returns an ended container's output files by path, omitting those that could not be read completely."""
    query = OutputQuery(session=session, name=container, streams=Stream.OUTPUT_FILE)
    chunks_by_path = defaultdict(list)
    complete_paths = []
    while True:
        page = files.readOutput(query)
        for chunk in page.chunks:
            chunks_by_path[chunk.path].append(chunk.data)
            if chunk.isLast:
                complete_paths.append(chunk.path)
        if not page.more:
            return {path: b"".join(chunks_by_path[path]) for path in complete_paths}
        query.cursor = page.cursor
