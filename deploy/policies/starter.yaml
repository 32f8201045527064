# A policy to start from. Edits apply within a second; docs/policy.md lists every key.

limits:
  # Each holder may make 200 calls at once, and 120 a minute after that.
  general:
    rate: 120/minute
    burst: 200

  # Never more than 5 in any minute. These calls draw from `general` too.
  runs:
    rate: 5/minute
    routes:
      - POST /v1/runs

  # A bad key gets 401, and 429 once its address has tried too often.
  strangers:
    callers: invalid_key
    per: ip
    rate: 20/minute
    burst: 40

plans:
  free: {}
  pro:
    limits:
      general: 600/minute
      runs: 60/minute

default_plan: free

# These need no key.
public:
  - GET /status

# Make a key with `ration key create alice`, or list hashes here:
#
# holders:
#   alice:
#     plan: pro
#     keys:
#       laptop: sha256:<the digits from: printf %s "$KEY" | sha256sum>
