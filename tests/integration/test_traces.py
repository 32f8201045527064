"""Spans, read with OpenTelemetry's own protos."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from gateways import GOOD
from harness import eventually, request, stub
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

pytestmark = pytest.mark.one_store
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
SAMPLED = f"00-{TRACE}-{PARENT}-01"


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        export = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.is_awake.wait()
        self.server.last = self.path, self.headers, export.resource_spans[0].resource
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        if status == 200:
            self.server.spans += export.resource_spans[0].scope_spans[0].spans
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(stack):
    collector = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Collector))
    collector.spans, collector.statuses, collector.is_awake = [], [], threading.Event()
    collector.is_awake.set()
    collector.environment = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.server_port}/base",
        "OTEL_BSP_SCHEDULE_DELAY": "20",
    }
    threading.Thread(target=collector.serve_forever, daemon=True).start()
    stack.callback(collector.shutdown)
    stack.callback(collector.is_awake.set)
    return collector


def attributes(message):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in message.attributes}


def test_a_sampled_call_gives_one_span_with_its_outcome_and_limit(serve, collector):
    more = {
        "OTEL_EXPORTER_OTLP_HEADERS": "api-key=a%20b",
        "OTEL_RESOURCE_ATTRIBUTES": "zone=b,service.name=x",
    }
    server = serve(
        "limits: {api: 1/hour}", environment=collector.environment | more | {"OTEL_SERVICE_NAME": "limiter"}
    )
    for wrong in (
        SAMPLED[:-1] + "0",
        SAMPLED.upper(),
        SAMPLED + "-",
        "ff" + SAMPLED[2:],
        SAMPLED.replace(PARENT, "0" * 16),
    ):
        server.post("Consume", {"holder": "unsampled"}, {"traceparent": wrong})
    server.post("Consume", {"holder": "a"}, {"traceparent": SAMPLED})
    with server.channel() as channel:
        stub(channel, "Consume")(holder="a", metadata=[("traceparent", f"01{SAMPLED[2:]}-later")])
    server.stop()
    assert [
        (attributes(each)["ration.outcome"], attributes(each).get("ration.limit")) for each in collector.spans
    ] == [
        ("ALLOWED", None),
        ("RATE_LIMITED", "api"),
    ]
    for span in collector.spans:
        assert (span.trace_id.hex(), span.parent_span_id.hex(), len(span.span_id)) == (TRACE, PARENT, 8)
        assert (span.kind, span.status.code) == (span.SPAN_KIND_SERVER, 0)
        assert 1.7e18 < span.start_time_unix_nano <= span.end_time_unix_nano
    path, headers, resource = collector.last
    assert (path, headers["api-key"], headers["Content-Type"]) == (
        "/base/v1/traces",
        "a b",
        "application/x-protobuf",
    )
    assert attributes(resource).items() >= {"service.name": "limiter", "zone": "b"}.items()


@pytest.mark.parametrize(("status", "dropped"), [(503, 0), (400, 1)])
def test_spans_are_sent_again_only_after_a_passing_failure(serve, collector, status, dropped):
    collector.statuses = [status]
    server = serve(environment=collector.environment)
    server.post("Consume", {"holder": "a"}, {"traceparent": SAMPLED})
    eventually(lambda: collector.spans or server.metrics()["dropped_spans_total"])
    assert (len(collector.spans), server.metrics()["dropped_spans_total"]) == (1 - dropped, dropped)


def test_a_collector_that_hangs_costs_only_spans(serve, collector):
    collector.is_awake.clear()
    server = serve(
        "limits: {api: 99/hour}", environment=collector.environment | {"OTEL_BSP_MAX_QUEUE_SIZE": "5"}
    )
    assert {server.post("Consume", {"holder": "a"}, {"traceparent": SAMPLED}).status for _ in range(30)} == {
        200
    }
    collector.is_awake.set()
    eventually(lambda: len(collector.spans) + server.metrics()["dropped_spans_total"] == 30)
    assert len(collector.spans) <= 10


@pytest.mark.parametrize(
    "off",
    [{"OTEL_SDK_DISABLED": "TRUE"}, {"OTEL_TRACES_EXPORTER": "none"}, {"OTEL_EXPORTER_OTLP_ENDPOINT": ""}],
)
def test_unset_or_switched_off_it_sends_nothing(serve, collector, off):
    server = serve(environment=collector.environment | off)
    server.post("Consume", {"holder": "a"}, {"traceparent": SAMPLED})
    assert "dropped_spans_total" not in server.metrics()
    server.stop()
    assert not collector.spans


@pytest.mark.parametrize("name", ["nginx", "caddy", "traefik", "envoy-auth"])
def test_a_clients_trace_reaches_ration_through_its_gateway(behind, collector, monkeypatch, name):
    monkeypatch.setattr("harness.CLEAN_ENVIRONMENT", collector.environment)
    _, port = behind(name)
    assert request(port, "GET", "/", None, GOOD | {"traceparent": SAMPLED}).status == 200
    assert eventually(lambda: collector.spans)[0].trace_id.hex() == TRACE
