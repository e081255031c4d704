"""Recognising a request to the job's bucket in what it sends. The server is in `jobs/`."""

import hashlib
import re
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote

BUCKET = "unscathed-checkpoints"
MIRROR = "bucket:"
"""The folder in {out} in which the server keeps a copy of each object."""
LONGEST_REQUEST_LINE = 8192
_REQUEST_LINE = re.compile(
    rb"(GET|PUT|POST|DELETE) /%b/?([^ ?]*)\??([^ ]*) HTTP/1" % BUCKET.encode()
)


class S3Request(NamedTuple):
    op: str
    key: str


def parse_request(head: bytes) -> S3Request | None:
    """None unless it reads or changes an object."""
    if not (match := _REQUEST_LINE.match(head)):
        return None
    method, key, query = (part.decode() for part in match.groups())
    asks = parse_qs(query, keep_blank_values=True).keys() - {"x-id"}
    if method == "GET":
        op = "read" if key else None
    elif method == "DELETE" or "delete" in asks:
        op = None if "uploadId" in asks else "remove"
    elif "partNumber" in asks:
        op = "part"
    else:
        # An upload in parts becomes an object when it is completed.
        op = "write" if key and asks <= {"uploadId"} and not key.endswith("/") else None
    return S3Request(op, unquote(key)) if op else None


def mirror_of(out: str, key: str) -> str:
    """A key is any text, so it may not be taken for a path as it is."""
    parts = (part if part.strip(".") else f"%{part}" for part in key.split("/"))
    return "/".join([out, MIRROR, *(quote(part, safe=" %+,:=@") for part in parts if key)])


def refusal_of(shared: str, mirror: str) -> str:
    """The file by which the guard has the server refuse the next request for that object."""
    return f"{shared}/refuse-{hashlib.sha256(mirror.encode()).hexdigest()}"
