# A sliding minute for each API key or OAuth token, sized by plan, for paying accounts only.
# The plans' names, and the sizes other than 600, are examples.

limits:
  minute:
    per: key
    rate: 60/minute

  # More keys do not multiply an account's capacity. It stays out of the headers.
  account:
    per: holder
    rate: 150/minute
    hidden: true

  # An unusually costly endpoint can have a lower limit.
  exports:
    per: key
    rate: 2/minute
    routes:
      - POST /v1/exports

plans:
  free:
    paid: false
  launch: {}
  scale:
    limits:
      minute: 600/minute
      account: 1500/minute

# Without an active, paid plan the answer is 403, before any capacity is spent.
subscription:
  required: true

response:
  headers: [x-ratelimit, x-request-id]
  reset: timestamp # X-RateLimit-Reset is Unix time
  rate_limit_exceeded:
    content_type: application/json
    body: >-
      {"code":"rate_limit_exceeded","message":"Try again in ${retry_after} s.",
      "request_id":"${request_id}"}
  subscription_required:
    content_type: application/json
    body: >-
      {"code":"subscription_required","message":"This API needs an active, paid plan.",
      "request_id":"${request_id}"}
