#!/usr/bin/env python3
"""Keeps ration's orgs in step with Stripe. Usage: stripe_webhook.py PORT

Webhooks come twice, out of order, and several in one second, so nothing in them is trusted but whom they are
about. Each one makes this read that customer again, and write what it finds under the time of the reading.

It expects `org` in each customer's metadata, a plan's name as each price's lookup key, and `tokens` in the metadata of a
Checkout Session that sells credit. Its environment has STRIPE_API_KEY, STRIPE_WEBHOOK_SECRET, and in RATION_TOKEN a
token with the role `billing`; RATION_URL and STRIPE_URL change where it calls.
"""

import hashlib
import hmac
import json
import os
import sys
import time
import urllib.request
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote

ACTIVE = ("active", "trialing", "past_due")
TOLERANCE_SECONDS = 300
Json = dict[str, Any]


def call(url: str, token: str, body: Json | None = None) -> Json:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode() if body else None, headers)
    with urllib.request.urlopen(request, timeout=10) as response:
        return dict(json.load(response))


def stripe(path: str) -> Json:
    return call(os.environ.get("STRIPE_URL", "https://api.stripe.com") + path, os.environ["STRIPE_API_KEY"])


def ration(method: str, **fields: object) -> Json:
    url = os.environ.get("RATION_URL", "http://127.0.0.1:8472")
    return call(f"{url}/ration.v1.Admin/{method}", os.environ["RATION_TOKEN"], fields)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def org_of(customer: str) -> str | None:
    org = stripe(f"/v1/customers/{quote(customer)}").get("metadata", {}).get("org")
    return str(org) if org else None


def follow_subscription(customer: str, org: str) -> None:
    # Taken before the reading. If a slower handler has read an older state, ration drops its write.
    as_of = timestamp(time.time())
    subscriptions = stripe(f"/v1/subscriptions?status=all&limit=100&customer={quote(customer)}")["data"]
    if not subscriptions:
        return
    # The end of an old subscription must not end its successor.
    current = max(subscriptions, key=lambda each: (each["status"] in ACTIVE, each["created"]))
    ration(
        "SetOrg",
        name=org,
        plan=current["items"]["data"][0]["price"]["lookup_key"],
        subscription=current["status"],
        billing_anchor=timestamp(current["billing_cycle_anchor"]),
        as_of=as_of,
    )


def grant_credit(session_id: str, org: str | None) -> None:
    session = stripe(f"/v1/checkout/sessions/{quote(session_id)}")
    if session["payment_status"] == "paid" and "tokens" in session["metadata"]:
        if not org:
            raise LookupError(f"{session_id} is paid, but has no customer with an org")
        # An id applies once, so a repeat grants nothing.
        ration("Grant", org=org, limit="wallet", amount=session["metadata"]["tokens"], id=session_id)


def is_signed(header: str, body: bytes) -> bool:
    parts = [part.strip().partition("=")[::2] for part in header.split(",")]
    sent_at = dict(parts).get("t", "")
    secret = os.environ["STRIPE_WEBHOOK_SECRET"].encode()
    expected = hmac.new(secret, f"{sent_at}.".encode() + body, hashlib.sha256).hexdigest().encode()
    is_recent = sent_at.isdecimal() and abs(time.time() - int(sent_at)) <= TOLERANCE_SECONDS
    return is_recent and any(
        name == "v1" and hmac.compare_digest(value.encode(), expected) for name, value in parts
    )


def handle(event: Json) -> None:
    subject = event["data"]["object"]
    org = org_of(subject["customer"]) if subject.get("customer") else None
    if subject["object"] == "checkout.session":
        grant_credit(subject["id"], org)
    if org:
        follow_subscription(subject["customer"], org)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(min(abs(int(self.headers.get("Content-Length", 0))), 1 << 20))
        status = 400
        if is_signed(self.headers.get("Stripe-Signature", ""), body):
            try:
                handle(json.loads(body))
                status = 204
            except (OSError, LookupError) as error:  # Stripe then sends it again
                self.log_error("%r", error)
                status = 503
        self.send_response(status)
        self.end_headers()


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
