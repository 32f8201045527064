# The rest of the policy language. The format is at the top of run.py.

- name: a holder's override beats the org's, which beats the plan's, until it lapses
  policy: |
    limits: {api: {rate: 10/hour}}
    plans: {pro: {limits: {api: 20/hour}}}
    orgs: {acme: {plan: pro, limits: {api: {rate: 30/hour, until: "2027-01-01T00:00:20Z"}}}}
    holders: {a: {org: acme, limits: {api: {rate: 40/hour, until: "2027-01-01T01:00:10+01:00"}}}}
  steps:
    - {at: 0, consume: {holder: a}, remaining: {api: 39}}
    - {at: 10, consume: {holder: a}, remaining: {api: 28}}
    - {at: 20, consume: {holder: a}, remaining: {api: 17}}

- name: an override scales a declared burst, rounding up, or else uses its N
  policy: |
    limits:
      declared: {rate: 120/minute, burst: 200}
      bare: {rate: 10/minute, algorithm: token_bucket}
    plans:
      faster: {limits: {declared: 601/minute, bare: 7/second}}
      other_period: {limits: {declared: 1/second, bare: {rate: 1/s, burst: 3}}}
      none: {limits: {declared: unlimited, bare: 0/s}}
  steps:
    - {at: 0, check: {holder: a, plan: faster}, remaining: {declared: 1002, bare: 7}}
    - {check: {holder: a, plan: other_period}, remaining: {declared: 100, bare: 3}}
    - {check: {holder: a, plan: none}, outcome: FORBIDDEN, remaining: {bare: 0}, headers: {Retry-After: null}}

- name: a limit per org takes the org's plan, and a holder without one is an org of its own
  policy: |
    limits: {team: {per: org, rate: 5/hour}}
    plans: {small: {limits: {team: 10/hour}}, large: {limits: {team: 100/hour}}}
    default_plan: small
    orgs: {acme: {}}
    holders: {rich: {org: acme, plan: large}}
  steps:
    - {at: 0, consume: {holder: rich}, remaining: {team: 9}}
    - {consume: {holder: b, org: acme, plan: large}, remaining: {team: 8}}
    - {consume: {holder: acme}, remaining: {team: 9}}
    - {consume: {holder: c, org: elsewhere, plan: large}, remaining: {team: 99}}
    - {consume: {holder: d, plan: unheard-of}, remaining: {team: 9}}

- name: keys expire, are disabled, and vouch for attributes
  policy: |
    limits:
      api: {rate: 9/hour}
      live: {rate: 2/hour, when: {attributes.mode: [live, prod]}}
    holders:
      a:
        keys:
          old: {hash: "sha256:a42ac5108869b599bcbac21069f63fb47f07452fcc4b87e89b3c06a945612d0b", expires: 2027-01-01, attributes: {mode: live}}
          off: {hash: "sha256:e9969eb8667d15372c967cfe5402b12ecb4b64a8c563088ca80237ff5ecf83d5", disabled: true}
  steps:
    - {at: 0, consume: {api_key: alice-1, attributes: {mode: test}}, remaining: {api: 8, live: 1}}
    - {consume: {api_key: alice-2}, outcome: FORBIDDEN, remaining: {}}
    - {at: 86400, consume: {api_key: alice-1}, outcome: UNAUTHENTICATED}

- name: every key of a condition must hold, and a missing value shares one budget
  policy: |
    limits:
      both: {rate: 5/hour, when: {ip: [10.0.0.0/8, "2001:db8::/32"], attributes.app: "*"}}
      tenant: {rate: 5/hour, per: attributes.tenant, unless: {attributes.app: free}}
  steps:
    - {at: 0, consume: {holder: a, ip: 10.1.1.1}, remaining: {tenant: 4}}
    - {consume: {holder: b, ip: "2001:db8::1", attributes: {app: x}}, remaining: {both: 4, tenant: 3}}
    - {consume: {holder: b, ip: 11.0.0.1, attributes: {app: free}}, remaining: {}}
    - {consume: {holder: b, attributes: {tenant: t}}, remaining: {tenant: 4}}

- name: counters by route and by segment, in the file's order
  policy: |
    limits:
      each: {rate: 5/hour, per: route, routes: [GET /a/**, /b]}
      all: {rate: 50/hour, except: [GET /health]}
      item:
        rate: 5/hour
        per: [holder, path.id]
        routes:
          - /a/{id}
  steps:
    - {at: 0, consume: {holder: a, method: HEAD, path: "https://h/a/%C3%89?x"}, headers: {RateLimit: '"each";r=4;t=3600, "all";r=49;t=3600, "item";r=4;t=3600'}}
    - {consume: {holder: a, path: "/A/é;v=1"}, remaining: {each: 3, all: 48, item: 3}}
    - {consume: {holder: b, method: POST, path: /b/}, remaining: {each: 4, all: 49}}
    - {consume: {holder: b, method: GET, path: /Health/}, remaining: {}}
    - {consume: {holder: b, path: /health}, remaining: {all: 48}}
    - {consume: {holder: b, method: GET, path: //health}, remaining: {all: 47}}
    - {consume: {holder: b}, remaining: {all: 46}}

- name: costs go by the first match and the dearer reading, unless the call gives one
  policy: "limits: {api: {rate: 100/hour, costs: {/free/**: 0, POST /x: 7, /x: 3}}}"
  steps:
    - {at: 0, consume: {holder: a, method: POST, path: /x}, remaining: {api: 93}}
    - {consume: {holder: a, method: GET, path: /x}, remaining: {api: 90}}
    - {consume: {holder: a, method: GET, path: /free/a}, remaining: {api: 90}}
    - {consume: {holder: a, method: GET, path: /free/../x}, remaining: {api: 87}}
    - {consume: {holder: a, method: POST, path: /x, cost: {requests: 2}}, remaining: {api: 85}}

- name: public routes let anonymous callers in, but no bad key
  policy: |
    public: [GET /status]
    plans: {pro: {}}
    subscription: {required: true}
    limits:
      everyone: {per: ip, rate: 9/hour}
      nameless: {per: ip, callers: anonymous, rate: 2/hour}
  steps:
    - {at: 0, consume: {method: GET, path: /status}, status: 200, remaining: {everyone: 8, nameless: 1}}
    - {consume: {method: GET, path: /other}, status: 401, remaining: {nameless: 0}}
    - {consume: {method: GET, path: /other}, status: 429}
    - {consume: {api_key: wrong, method: GET, path: /status}, status: 401, remaining: {}}
    - {consume: {holder: unpaid, method: GET, path: /status}, status: 200, remaining: {everyone: 7}}

- name: a day follows its zone through a clock change, and a week starts on Monday
  policy: |
    limits:
      day: {rate: 9/day, algorithm: fixed_window, timezone: America/New_York}
      week: {rate: 9/week, algorithm: fixed_window}
  steps:
    # 14 March, 00:00 in New York: a Sunday of 23 hours.
    - at: 6238800
      consume: {holder: a}
      headers: {RateLimit: '"day";r=8;t=82800, "week";r=8;t=68400', RateLimit-Policy: '"day";q=9;w=82800, "week";q=9;w=604800'}

- name: only a new name, algorithm, per, unit or window length starts a new counter
  policy: "limits: {api: {rate: 5/minute, per: [holder, ip]}}"
  steps:
    - {at: 0, consume: {holder: a}, remaining: {api: 4}}
    - {policy: "limits: {api: {rate: 6/60s, per: [ip, holder], hidden: true}}"}
    - {consume: {holder: a}, remaining: {api: 4}}
    - {policy: "limits: {api: {rate: 6/hour, per: [ip, holder]}}"}
    - {consume: {holder: a}, remaining: {api: 5}}
    - {policy: "limits: {api: {rate: 6/month}}"}
    - {at: 86400, consume: {holder: a}, remaining: {api: 5}}
    - {policy: "limits: {api: {rate: 6/month, timezone: Asia/Tokyo}}"}
    - {consume: {holder: a}, remaining: {api: 4}, headers: {X-RateLimit-Reset: "2559600"}}

- name: headers follow draft 12, prefer a limit of requests, and take templates
  policy: |
    limits:
      tokens: {unit: tokens, rate: 2/hour}
      'a"b': {rate: 1/10s, burst: 40, headers: {X-Call-Limit: "${used}/${limit} $${name}"}}
    response:
      ratelimit_draft: 12
      cost_too_large: {content_type: text/html, body: "<p>${name} ${request_id}</p>"}
  steps:
    - at: 0
      consume: {holder: a}
      headers:
        RateLimit: '"tokens";a=2;w=0, "a\"b";a=39;w=10'
        RateLimit-Policy: '"tokens";q=2;w=3600, "a\"b";q=40;w=400'
        X-RateLimit-Remaining: "39"
        X-Call-Limit: 1/40 ${name}
    - {consume: {holder: a, cost: {requests: 41}, request_id: <x>}, status: 429, body_text: <p>a&quot;b &lt;x&gt;</p>}
    - {consume: {holder: a, cost: {requests: 41}, omit_response: true}, body_text: null, headers: {RateLimit: null}}

- name: a rate of 0 outranks a cost that is too large, which outranks a wait
  policy: |
    limits:
      wait: {rate: 1/hour}
      small: {rate: 5/hour, unit: tokens}
      never: {rate: 0/s, routes: [/never]}
  steps:
    - {at: 0, consume: {holder: a}, passes: 1}
    - {consume: {holder: a, cost: {tokens: 6}}, outcome: COST_TOO_LARGE, wait_ms: 0, body: {violated-policies: [wait, small]}}
    - {consume: {holder: a, cost: {tokens: 6}, path: /never}, outcome: FORBIDDEN, body: {code: forbidden}}

- name: a debt is served in full, and a refund finds its own charge
  policy: |
    limits:
      bucket: {unit: a, rate: 1/s, burst: 10}
      sliding: {unit: b, rate: 10/minute}
  steps:
    - {at: 0, charge: {holder: x, cost: {a: 30}}, outcome: ALLOWED, remaining: {bucket: 0}}
    - {consume: {holder: x}, wait_ms: 21000}
    - {at: 11, refund: {holder: x, cost: {a: 30}, charged_at_ms: 1798761600000}, remaining: {bucket: 0}}
    - {at: 100, consume: {holder: y, cost: {b: 4}}, passes: 1}
    - {at: 130, consume: {holder: y, cost: {b: 4}}, passes: 1}
    - {refund: {holder: y, cost: {b: 3}, charged_at_ms: 1798761700000}, remaining: {sliding: 5}}
    - {at: 160, check: {holder: y}, remaining: {bucket: 10, sliding: 6}}
    - {refund: {holder: y, cost: {b: 3}, charged_at_ms: 1798761700000}, remaining: {sliding: 6}}

- name: an idempotency key holds for the same RPC and call, and for no refusal
  policy: "limits: {api: {rate: 3/10s}}"
  steps:
    - {at: 0, consume: {holder: a, idempotency_key: k, attributes: {x: "1", y: "2"}}, remaining: {api: 2}}
    - {consume: {holder: a, idempotency_key: k, attributes: {y: "2", x: "1"}}, remaining: {api: 2}}
    - {charge: {holder: a, idempotency_key: k}, times: 3, remaining: {api: 1}}
    - {consume: {holder: a, idempotency_key: k, path: /other}, remaining: {api: 0}}
    - {consume: {holder: a, idempotency_key: later}, status: 429}
    - {at: 10, consume: {holder: a, idempotency_key: later}, status: 200}

- name: a malformed call names its field and charges nothing
  policy: "limits: {api: {rate: 3/hour}}"
  steps:
    - {at: 0, consume: {holder: a, api_key: k}, invalid: api_key}
    - {consume: {api_key: k, plan: pro}, invalid: plan}
    - {consume: {holder: a, holdr: b}, invalid: holdr}
    - {consume: {holder: a, cost: {requests: -1}}, invalid: cost.requests}
    - {consume: {holder: a, cost: {requests: 1.5}}, invalid: cost}
    - {consume: {holder: a, ip: "1.2.3.4:99999"}, invalid: ip}
    - {consume: {holder: 7}, invalid: holder}
    - {consume: {holder: a, method: " POST"}, invalid: method}
    - {consume: {holder: a, keyId: k, cost: {requests: "1e0"}, org: null}, remaining: {api: 2}}
