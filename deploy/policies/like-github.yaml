# The limits that GitHub publishes for its REST API.

limits:
  core:
    rate: 5000/hour
    algorithm: fixed_window
    except: [GET /rate_limit]
    headers: &usage
      X-RateLimit-Used: ${used}
      X-RateLimit-Resource: core
  anonymous:
    callers: anonymous
    per: ip
    rate: 60/hour
    algorithm: fixed_window
    except: [GET /rate_limit]
    headers: *usage

  # The secondary limits, which no header shows.
  points:
    rate: 900/minute
    per: [holder, route] # List each endpoint. Those that only the last entry matches share one budget.
    routes: [/repos/*/*/issues/**, /repos/*/*/pulls/**, /**]
    unit: points
    costs: {GET /**: 1, OPTIONS /**: 1, /**: 5}
    hidden: true
  concurrent:
    concurrent: 100
    settle_within: 1m
    hidden: true
  cpu: # Settle it after each response.
    rate: 90_000/minute
    unit: cpu_ms
    hidden: true
  content_a_minute:
    rate: 80/minute
    routes: &content [POST /repos/*/*/issues/**, POST /repos/*/*/pulls/**]
    hidden: true
  content_an_hour:
    rate: 500/hour
    routes: *content
    hidden: true

plans:
  enterprise:
    limits: {core: 15_000/hour}

anonymous: allow

response:
  headers: [x-ratelimit]
  reset: timestamp
