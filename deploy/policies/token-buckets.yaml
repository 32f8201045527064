# Token buckets that belong to the key's holder: bursts pass, sustained fire gets 429.
# All of a holder's keys share its budgets, so a fleet that needs its own gets its own holder.
# A request without a key gets 401 and costs nothing.

limits:
  # The door: every request counts here, also those that a narrower bucket counts too.
  general:
    rate: 120/minute
    burst: 200

  # Small on purpose: each of these starts a whole run or a model's turn.
  work:
    rate: 20/minute
    burst: 40
    routes:
      - POST /api/v1/automations/:name/runs
      - POST /api/v1/threads/:id/messages
      - POST /api/v1/tasks/:id/start

  # Roomy on purpose: one file takes at least two calls.
  uploads:
    rate: 240/minute
    burst: 300
    routes:
      - POST /api/v1/projects/*/uploads
      - POST /api/v1/projects/*/files

  # Some writes share a budget with their twins in the app, by organisation or by user. The app
  # draws from them by asking about the same route. These numbers are examples.
  folders:
    per: org
    rate: 60/minute
    burst: 3
    routes:
      - POST /api/v1/projects/*/folders
  comments:
    rate: 30/minute
    burst: 30
    routes:
      - POST /api/v1/tasks/:id/comments

  # A key that does not authenticate is throttled by address, and never touches a holder's budget.
  strangers:
    callers: invalid_key
    per: ip
    rate: 20/minute
    burst: 40

response:
  # No counters are published. A 429 has Retry-After, in whole seconds, rounded up.
  headers: []
  rate_limit_exceeded:
    content_type: application/json
    body: '{"error":"Rate limit exceeded"}'
