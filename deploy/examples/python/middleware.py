"""A WSGI middleware that asks ration, on grpcio. From this folder:

    pip install grpcio protobuf
    protoc -I ../../../proto --python_out=. --pyi_out=. ration/v1/ration.proto
    python middleware.py

PORT, RATION_ADDRESS, RATION_TOKEN and FAIL_OPEN=1 change what it does.
"""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import quote
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import grpc
from ration.v1.ration_pb2 import Call, Decision, Settled, Settlement

DEADLINE_SECONDS = 1
FAIL_OPEN = os.environ.get("FAIL_OPEN") == "1"
OUTAGES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)
TOKEN = (("authorization", "Bearer " + os.environ.get("RATION_TOKEN", "none")),)

channel = grpc.insecure_channel(os.environ.get("RATION_ADDRESS", "127.0.0.1:8471"))
consume = channel.unary_unary("/ration.v1.RateLimiter/Consume", Call.SerializeToString, Decision.FromString)
settle = channel.unary_unary(
    "/ration.v1.RateLimiter/Settle", Settlement.SerializeToString, Settled.FromString
)


def decide(environ: WSGIEnvironment) -> Decision:
    call = Call(
        api_key=environ.get("HTTP_AUTHORIZATION", "").removeprefix("Bearer "),
        ip=environ["REMOTE_ADDR"],
        method=environ["REQUEST_METHOD"],
        path=quote(environ["PATH_INFO"], encoding="latin-1"),
    )
    try:
        return consume(call, timeout=DEADLINE_SECONDS, metadata=TOKEN)
    except grpc.RpcError as error:
        logging.warning("ration: %r", error.details())
        # Only an outage may fail open. A client could cause any other error on purpose.
        if FAIL_OPEN and error.code() in OUTAGES:
            return Decision(outcome=Decision.ALLOWED)
        return Decision(status=400 if error.code() == grpc.StatusCode.INVALID_ARGUMENT else 503)


def limited(app: WSGIApplication) -> WSGIApplication:
    """The app finds who calls in `ration.holder`, and puts the true cost into `ration.cost`."""

    def middleware(environ: WSGIEnvironment, start_response: StartResponse) -> Iterator[bytes]:
        decision = decide(environ)
        headers = [(header.name, header.value) for header in decision.headers]
        if decision.outcome != Decision.ALLOWED:
            start_response(f"{decision.status} {HTTPStatus(decision.status).phrase}", headers)
            yield decision.body.encode()
            return

        def start(status: str, own: list[tuple[str, str]], error: Any = None, /) -> Any:
            return start_response(status, own + headers, error)

        cost: dict[str, int] = {}
        try:
            yield from app(environ | {"ration.holder": decision.holder, "ration.cost": cost}, start)
        finally:
            if decision.receipt:
                with suppress(grpc.RpcError):  # The receipt then lapses, which frees its slots.
                    settlement = Settlement(receipt=decision.receipt, cost=cost)
                    settle(settlement, timeout=DEADLINE_SECONDS, metadata=TOKEN)

    return middleware


def hello(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    environ["ration.cost"]["tokens"] = 12
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [f"Hello, {environ['ration.holder']}.\n".encode()]


if __name__ == "__main__":
    make_server("127.0.0.1", int(os.environ.get("PORT", "3000")), limited(hello)).serve_forever()
