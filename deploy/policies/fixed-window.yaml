# 120 calls a minute for each key, in windows that follow the clock.
# Refused calls show in `ration activity`.

limits:
  # With no `routes`, REST and MCP share the window, and a call that ends in 304 counts too.
  default:
    per: key
    algorithm: fixed_window
    rate: 120/minute

response:
  # Every answer, refusals included, has the IETF headers and the X-RateLimit ones.
  headers: [ratelimit, x-ratelimit]
  rate_limit_exceeded:
    content_type: application/problem+json
    body: >-
      {"status":429,"code":"rateLimited",
      "detail":"Over ${limit} calls a minute; wait ${retry_after} s."}
