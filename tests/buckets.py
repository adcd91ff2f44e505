"""An S3 server on localhost, which notes its requests and can drop connections."""

import functools
import json
import logging
import os
import socket
import threading
import urllib.request
import uuid
from typing import NamedTuple

import pytest


class Request(NamedTuple):
    method: str
    key: str  # "" for a listing
    sent: int


class Bucket:
    """A new, empty one.

    `fault` is called with the key of each GET of an object. "head" or "body" drops the connection
    before that part is whole, and "deny" refuses the request.
    """

    def __init__(self):
        import obstore

        self.name, self.requests, self.fault = uuid.uuid4().hex, [], lambda key: None
        _BUCKETS[self.name], self.url = self, f"s3://{self.name}"
        address = urllib.request.Request(f"{_endpoint()}/{self.name}", method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).close()
        self.store = obstore.store.from_url(self.url, client_options={"allow_http": True})

    def upload(self, folder, prefix="d"):
        for path in filter(lambda path: path.is_file(), folder.iterdir()):
            self.store.put(f"{prefix}/{path.name}", path.read_bytes())
        self.requests.clear()
        return f"{self.url}/{prefix}"

    def gets(self):
        """Those of record files, since the last call."""
        found, self.requests = self.requests, []
        return [r for r in found if r.method == "GET" and r.key and "/." not in r.key]


_BUCKETS = {}


@functools.cache
def _endpoint():
    """The settings are never undone, so that no late request can go to any other host."""
    moto = pytest.importorskip("moto.moto_server.werkzeug_app")
    from werkzeug import serving, test

    inner = moto.create_backend_app("s3")

    def app(environ, start_response):
        name, _, key = environ["PATH_INFO"][1:].partition("/")
        bucket, method = _BUCKETS.get(name), environ["REQUEST_METHOD"]
        fault = bucket and key and method == "GET" and bucket.fault(key)
        if fault == "deny":
            start_response("403 Forbidden", [])
            return
        if "Credential=" not in environ.get("HTTP_AUTHORIZATION", ""):  # gs://, which moto lacks
            environ["HTTP_AUTHORIZATION"] = "AWS dummy:dummy"
        parts, status, headers = test.run_wsgi_app(inner, environ, buffered=True)
        body = b"".join(parts)
        if bucket:
            bucket.requests.append(Request(method, key, len(body)))
        start_response(status, headers.to_wsgi_list())
        if fault != "head":
            yield body[: len(body) // 2] if fault else body
        if fault:
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionAbortedError

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = serving.make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ.update(settings(server.port))
    return os.environ["AWS_ENDPOINT_URL"]


def settings(port):
    """Dummy credentials, and a server on this machine for every address that a client knows."""
    host, url = f"127.0.0.1:{port}", f"http://127.0.0.1:{port}"
    blanks = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
    account = {"gcs_base_url": url, "disable_oauth": True, **blanks}
    return {
        **dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_METADATA_ENDPOINT"), url),
        **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy"),
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), host),
        "AWS_REGION": "us-east-1",
        "GOOGLE_BASE_URL": url,
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
        "NO_PROXY": "127.0.0.1",
    }
