"""HTTP/2 by hand, for what no gRPC library would send."""

import socket

import h2.connection
import h2.events
from harness import LIMITER, PATIENCE_SECONDS, message_class


def frame(message, flag=0):
    return bytes([flag]) + len(message).to_bytes(4) + message


def call_frame(**fields):
    return frame(message_class("Call")(**fields).SerializeToString())


class Wire:
    def __init__(self, port, **settings):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.h2 = h2.connection.H2Connection()
        self.h2.initiate_connection()
        self.h2.update_settings(
            {getattr(h2.settings.SettingCodes, name): value for name, value in settings.items()}
        )
        self.events = []
        self.flush()
        self.wait_for(h2.events.RemoteSettingsChanged)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def flush(self):
        self.socket.sendall(self.h2.data_to_send())

    def open(self, path=LIMITER + "Consume", headers=()):
        stream = self.h2.get_next_available_stream_id()
        usual = {
            ":method": "POST",
            ":scheme": "http",
            ":path": path,
            ":authority": "x",
            "content-type": "application/grpc",
        }
        self.h2.send_headers(stream, list((usual | dict(headers)).items()))
        return stream

    def write(self, stream, body, end=True):
        for at in range(0, max(len(body), 1), 16384):
            self.h2.send_data(stream, body[at : at + 16384], end_stream=end and at + 16384 >= len(body))

    def wait_for(self, kind, stream=None):
        seen = 0
        while True:
            for event in self.events[seen:]:
                if isinstance(event, kind) and stream in (None, getattr(event, "stream_id", None)):
                    return event
            seen = len(self.events)
            data = self.socket.recv(1 << 20)
            assert data, "the server closed the connection"
            self.events += self.h2.receive_data(data)

    def answer(self, stream):
        """Headers and trailers together, and the body."""
        self.flush()
        self.wait_for(h2.events.StreamEnded, stream)
        own = [event for event in self.events if getattr(event, "stream_id", None) == stream]
        headers = {
            name.decode(): value.decode() for event in own for name, value in getattr(event, "headers", [])
        }
        return headers, b"".join(getattr(event, "data", b"") for event in own)

    def call(self, body, path=LIMITER + "Consume", headers=()):
        stream = self.open(path, headers)
        self.write(stream, body)
        return self.answer(stream)
