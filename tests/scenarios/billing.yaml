# What plans.yaml leaves out.

- name: a year follows the calendar or its anchor, and a leap day's anniversary is the 28th
  policy: |
    limits: {quota: {rate: 1/year, anchor: billing}}
    holders: {leap: {billing_anchor: 2024-02-29}}
  steps:
    - {at: 2027-01-01T00:00:00Z, consume: {holder: a}, times: 2, passes: 1, wait_ms: 31536000000}
    - {at: 2027-02-27T00:00:00Z, consume: {holder: leap}, times: 2, passes: 1, wait_ms: 86400000}
    - {at: 2027-02-28T00:00:00Z, consume: {holder: leap}, times: 2, passes: 1, wait_ms: 31622400000}

- name: a holder's anchor beats its org's, but not for a limit per org
  policy: |
    limits:
      own: {rate: 1/month, anchor: billing, routes: [/own]}
      team: {rate: 1/month, anchor: billing, per: org, routes: [/team]}
    orgs: {o: {billing_anchor: 2026-01-03}}
    holders: {a: {org: o, billing_anchor: 2026-01-02}, b: {org: o}, alone: {billing_anchor: 2026-01-04}}
  steps:
    - {at: 0, consume: {holder: a, path: /own}, times: 2, wait_ms: 86400000}
    - {consume: {holder: b, path: /own}, times: 2, wait_ms: 172800000}
    - {consume: {holder: a, path: /team}, times: 2, wait_ms: 172800000}
    - {consume: {holder: alone, path: /team}, times: 2, wait_ms: 259200000}

- name: an anchor that is ahead, at the window's start, or cleared only moves the end
  policy: "limits: {quota: {rate: 1/month, anchor: billing}}"
  steps:
    - {at: 2027-01-10T00:00:00Z, consume: {holder: a}, passes: 1}
    - {policy: "{limits: {quota: {rate: 1/month, anchor: billing}}, holders: {a: {billing_anchor: 2027-01-01}}}"}
    - {consume: {holder: a}, passes: 0, wait_ms: 1900800000}
    - {policy: "{limits: {quota: {rate: 1/month, anchor: billing}}, holders: {a: {billing_anchor: 2026-05-09}}}"}
    - {consume: {holder: a}, passes: 0, wait_ms: 2592000000}
    - {at: 2027-02-05T00:00:00Z, consume: {holder: a}, passes: 0, wait_ms: 345600000}
    - {policy: "limits: {quota: {rate: 1/month, anchor: billing}}"}
    - {consume: {holder: a}, passes: 0, wait_ms: 2073600000}
    - {policy: "{limits: {quota: {rate: 1/month, anchor: billing}}, holders: {a: {billing_anchor: 2027-02-06}}}"}
    - {consume: {holder: a}, passes: 0, wait_ms: 86400000}
    - {at: 2027-02-06T00:00:00Z, consume: {holder: a}, passes: 1}

- name: a Settle under an old anchor does not move the window back
  policy: "limits: {quota: {rate: 9/month, anchor: billing, settle_within: 1h}}"
  steps:
    - {at: 2027-01-10T00:00:00Z, consume: {holder: a, request_id: r}}
    - {policy: "{limits: {quota: {rate: 9/month, anchor: billing, settle_within: 1h}}, holders: {a: {billing_anchor: 2026-05-11}}}"}
    - {consume: {holder: a}, remaining: {quota: 7}}
    - {settle: {receipt: r, cost: {requests: 5}}, result: SETTLED}
    - {at: 2027-01-11T00:00:00Z, check: {holder: a}, remaining: {quota: 9}}

- name: no credit comes after forbidden and before too large, with a body of its own and no standard headers
  policy: |
    limits:
      small: {rate: 5/hour, unit: tokens}
      closed: {rate: 0/hour, routes: [/closed]}
      wallet: {algorithm: prepaid, unit: tokens, headers: {X-Credit: "${remaining}"}}
    response: {out_of_credit: {content_type: text/plain, body: "Top up ${name}."}}
    holders: {free: {limits: {wallet: unlimited}}}
  steps:
    - {consume: {holder: a, path: /closed}, outcome: FORBIDDEN}
    - consume: {holder: a, cost: {tokens: 9}}
      outcome: OUT_OF_CREDIT
      body_text: Top up wallet.
      headers: {Retry-After: null, RateLimit-Policy: '"small";q=5;w=3600', X-Credit: "0"}
    - {consume: {holder: free}, remaining: {small: 5}, outcome: ALLOWED}
    - {grant: {holder: a, limit: wallet, amount: 3, id: x}}
    - {grant: {holder: a, limit: wallet, amount: 4, id: x}, invalid: id}
    - {grant: {org: o, limit: wallet, amount: 4, id: x}, invalid: org}
    - {grant: {holder: a, limit: small, amount: 4, id: y}, invalid: limit}
    - {consume: {holder: a, idempotency_key: k, cost: {tokens: 2}}, remaining: {small: 3, wallet: 1}}
    - {grant: {holder: a, limit: wallet, amount: -1, id: y}, balance: 0}
    - {consume: {holder: a, idempotency_key: k, cost: {tokens: 2}}, outcome: ALLOWED, remaining: {small: 3, wallet: 1}}
    - {consume: {holder: a}, outcome: OUT_OF_CREDIT}

- name: an overage is inherited, a quota of 0 is all overage, and a lapse ends `allow`
  policy: |
    limits:
      calls: {rate: 0/month, overage: wallet}
      wallet: {algorithm: prepaid}
    plans: {free: {limits: {calls: {rate: 1/month, overage: refuse}}}, pro: {}}
    default_plan: free
    holders:
      payer: {plan: pro, limits: {calls: 1/month}}
      exempt: {plan: pro, limits: {wallet: unlimited}}
      trusted: {plan: pro, limits: {calls: {overage: allow}}}
  steps:
    - {consume: {holder: payer}, times: 2, passes: 1, outcome: OUT_OF_CREDIT, exceeded: [calls, wallet]}
    - {consume: {holder: exempt}, times: 3, passes: 3, remaining: {calls: 0}}
    - {consume: {holder: trusted}, times: 3, passes: 3, remaining: {calls: 0}}
    - {consume: {holder: trusted, subscription: canceled}, outcome: RATE_LIMITED}
    - {consume: {holder: a, plan: pro}, outcome: OUT_OF_CREDIT}
    - {charge: {holder: a, plan: pro, cost: {requests: 4}}}
    - {refund: {holder: a, plan: pro, cost: {requests: 4}}}
    - {grant: {holder: a, limit: wallet, amount: 5, id: x}, balance: 1}
    - {consume: {holder: a, plan: pro}, times: 2, passes: 1}

- name: two quotas that share a balance pay for the same use once
  policy: |
    limits:
      daily: {rate: 10/day, algorithm: fixed_window, overage: wallet, settle_within: 1h}
      monthly: {rate: 15/month, overage: wallet}
      wallet: {algorithm: prepaid}
  steps:
    - {at: 0, grant: {holder: a, limit: wallet, amount: 100, id: x}}
    - {consume: {holder: a, request_id: r, cost: {requests: 20}}, remaining: {daily: 0, monthly: 5, wallet: 90}}
    - {settle: {receipt: r, keep_open: true, cost: {requests: 23}}}
    - {check: {holder: a}, remaining: {daily: 0, monthly: 5, wallet: 87}}
    - {settle: {receipt: r, cost: {requests: 4}}}
    - {check: {holder: a}, remaining: {daily: 6, monthly: 11, wallet: 100}}

- name: a renamed limit keeps its counters and balances
  policy: "limits: {api: 5/hour, wallet: {algorithm: prepaid}}"
  steps:
    - {grant: {holder: a, limit: wallet, amount: 9, id: x}}
    - {consume: {holder: a}}
    - {policy: "limits: {calls: {rate: 5/hour, stored_as: api}, credit: {algorithm: prepaid, stored_as: wallet}}"}
    - {consume: {holder: a}, remaining: {calls: 3, credit: 7}}
    - {grant: {holder: a, limit: credit, amount: 9, id: x}, repeated: true, balance: 7}

- name: a ban starts whichever refusal is reported, waits for its limit too, and never for a shadow
  policy: |
    limits:
      api: {rate: 1/10s, ban: [1s, 1m]}
      closed: {rate: 0/hour, routes: [/closed]}
      trial: {rate: 1/hour, shadow: true, ban: 1d}
  steps:
    - {at: 0, consume: {holder: a}, times: 2, wait_ms: 10000}
    - {at: 2, consume: {holder: a, path: /closed}, outcome: FORBIDDEN}
    - {at: 30, check: {holder: a}, wait_ms: 32000, remaining: {api: 0, trial: 0}}
    - {at: 62, consume: {holder: a}, passes: 1}
