"""The S3 server of a check: moto, with an empty bucket for each run.

It keeps a copy of each object in {out}, where it is compared as any file is. It refuses a request
when the guard has asked it to.
"""

import contextlib
import io
import logging
import os
import socket
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import create_backend_app
from moto.s3.models import s3_backends
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

from unscathed.core.probe_config import CONFIG_FILE, ProbeConfig
from unscathed.execution.guarding.settings import CURRENT_RUN
from unscathed.execution.guarding.storage.s3_requests import BUCKET, mirror_of, refusal_of

_UNAVAILABLE = (
    "<Error><Code>ServiceUnavailable</Code>"
    "<Message>unscathed refused this request as a planned fault</Message></Error>"
)


class Server:
    def __init__(self, scratch: str) -> None:
        self._scratch, self._moto = scratch, create_backend_app("s3")
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        self._lock = threading.Lock()
        self._shared = self._out = ""
        # By key, the object whose copy is in {out}.
        self._mirrored: dict[str, object] = {}

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        # A client may die part-way through its body, and must not hold the others up until then.
        environ["wsgi.input"] = io.BytesIO(body := request.get_data())
        environ["CONTENT_LENGTH"] = str(len(body))
        with self._lock:
            self._follow_run()
            refusal = self._take_refusal(request.path.removeprefix(f"/{BUCKET}").removeprefix("/"))
            if refusal == "unavailable":
                response = Response(_UNAVAILABLE, 503, content_type="application/xml")
            else:
                response = Response.from_app(self._moto, environ, buffered=True)
                self._mirror()
        if refusal == "timeout":
            # The request has taken effect, but its client does not learn that.
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return response(environ, start_response)

    def _follow_run(self) -> None:
        if (shared := os.readlink(f"{self._scratch}/{CURRENT_RUN}")) != self._shared:
            self._shared, self._out = shared, ProbeConfig.load(f"{shared}/{CONFIG_FILE}").out
            self._backend.reset()
            self._backend.create_bucket(BUCKET, "us-east-1")
            self._mirrored = {}

    def _take_refusal(self, key: str) -> str | None:
        path = Path(refusal_of(self._shared, mirror_of(self._out, key)))
        with contextlib.suppress(FileNotFoundError):
            how = path.read_text()
            path.unlink()
            return how
        return None

    def _mirror(self) -> None:
        keys = self._backend.get_bucket(BUCKET).keys
        objects = {key: keys[key] for key in list(keys) if not key.endswith("/")}
        for key in self._mirrored.keys() - objects.keys():
            Path(mirror_of(self._out, key)).unlink()
        for key, stored in objects.items():
            if self._mirrored.get(key) is not stored:
                path, draft = Path(mirror_of(self._out, key)), Path(self._out, ".s3-draft")
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(stored.value)
                draft.replace(path)
        self._mirrored = objects


def main(scratch: str, port_file: str) -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, Server(scratch), threaded=True)
    Path(f"{port_file}~").write_text(str(server.port))
    os.rename(f"{port_file}~", port_file)
    server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
