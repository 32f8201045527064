# An API that is sold as Free, Pro and Enterprise. Calls give their cost in tokens, or the back end
# reports it afterwards. deploy/examples/stripe_webhook.py keeps the orgs in step with billing.

limits:
  general: {rate: 60/minute, burst: 100} # For each user, so that none takes the whole org's turn.
  streams: {concurrent: 2, per: org, routes: [POST /v1/chat]}
  tokens:
    rate: 100_000/month
    per: org
    unit: tokens
    anchor: billing # Each org's month starts on its billing date.
    settle_within: 1h # A call gets a receipt, to report its true cost.
    record: true # `ration report tokens` has each month's total.
    notify: [80%, 100%] # Events, for an email to the customer.
  wallet: # `ration grant` fills it.
    algorithm: prepaid
    per: org
    unit: tokens
    notify: [100_000, 0]
    headers: {X-Credit-Left: "${remaining}"}
  strangers: # Whoever guesses keys is shut out for longer each time.
    rate: 20/minute
    per: ip
    callers: invalid_key
    ban: [1m, 10m, 1h]

plans:
  free: {paid: false} # Stops at its quota with 429.
  pro: # Goes on with prepaid credit, and then stops with 402.
    limits:
      general: 600/minute
      streams: {concurrent: 10}
      tokens: {rate: 5_000_000/month, overage: wallet}
  enterprise: # Never stops. The report's overage goes on the invoice.
    limits:
      general: 6_000/minute
      streams: {concurrent: 100}
      tokens: {rate: 50_000_000/month, overage: allow}

default_plan: free # Also for an org whose subscription has lapsed.
subscription: {active: [active, trialing, past_due]}
