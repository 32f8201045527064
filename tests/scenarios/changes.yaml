# Lapsed plans, downgrades, hosts and corrections.

- name: a cancelled subscription falls to the default plan
  policy: |
    limits: {api: 2/minute}
    plans: {free: {paid: false}, pro: {limits: {api: 100/minute}}}
    default_plan: free
    holders:
      paying: {plan: pro, subscription: active, paid_until: 2027-01-01}
      gone: {plan: pro, subscription: canceled}
      untracked: {plan: pro}
  steps:
    - {at: 0, consume: {holder: paying}, times: 5, passes: 5}
    - {consume: {holder: gone}, times: 5, passes: 2}
    - {consume: {holder: untracked}, times: 5, passes: 5}
    - {at: 86400, consume: {holder: paying}, times: 5, passes: 5}
    - {at: 172800, consume: {holder: paying}, times: 5, passes: 2}

- name: a downgrade leaves a bucket empty, not locked for a week
  policy: |
    limits: {api: {rate: 60/hour, burst: 60}}
    plans: {free: {}, pro: {limits: {api: 15000/hour}}}
  steps:
    - {at: 0, consume: {holder: a, plan: pro, cost: {requests: 10000}}, remaining: {api: 5000}}
    - {consume: {holder: a, plan: free}, outcome: RATE_LIMITED, wait_ms: 60000}
    - {at: 60, consume: {holder: a, plan: free}, times: 2, passes: 1}

- name: switching plans back and forth refills nothing
  policy: |
    limits: {api: {rate: 60/hour, burst: 60}}
    plans: {free: {}, pro: {limits: {api: 15000/hour}}}
  steps:
    - {at: 0, consume: {holder: a, plan: pro, cost: {requests: 10000}}, remaining: {api: 5000}}
    - {consume: {holder: a, plan: free}, passes: 0}
    - {consume: {holder: a, plan: pro}, remaining: {api: 4999}}

- name: an org's lapse takes its own plan and its members', but a member's only its own
  policy: |
    limits: {api: 2/minute, team: {rate: 20/minute, per: org}}
    plans: {free: {}, pro: {limits: {api: 100/minute, team: 1000/minute}}}
    default_plan: free
    subscription: {active: [active, trialing]}
    orgs:
      gone: {plan: pro, subscription: unpaid}
      paying: {plan: pro, subscription: Trialing}
      planless: {}
    holders:
      a: {org: gone, plan: pro, subscription: active}
      b: {org: paying, subscription: canceled}
      c: {org: gone, limits: {api: 7/minute}}
      d: {org: planless, plan: pro}
  steps:
    - {check: {holder: a}, remaining: {api: 2, team: 20}, plans: {api: free, team: free}}
    - {check: {holder: b}, remaining: {api: 2, team: 1000}, plans: {api: free, team: pro}}
    - {check: {holder: c}, remaining: {api: 7, team: 20}}
    - {check: {holder: d}, remaining: {api: 100, team: 20}, plans: {api: pro, team: free}}
    - {check: {holder: e, plan: pro, org: unknown, subscription: canceled}, remaining: {api: 2, team: 20}}
    - {check: {holder: e, org: paying, subscription: canceled}, remaining: {api: 2, team: 1000}}

- name: without a default plan, a lapse changes nothing
  policy: "{limits: {api: 2/minute}, plans: {pro: {limits: {api: 100/minute}}}}"
  steps:
    - {check: {holder: a, plan: pro, subscription: canceled}, remaining: {api: 100}}

- name: what a downgrade sets aside drains at the old rate, and a debt stays
  policy: |
    limits: {api: {rate: 60/hour, burst: 60}}
    plans: {free: {}, team: {limits: {api: 600/hour}}, pro: {limits: {api: 6000/hour}}}
  steps:
    - {at: 0, charge: {holder: a, plan: pro, cost: {requests: 6010}}, remaining: {api: 0}}
    - {consume: {holder: a, plan: free}, wait_ms: 660000}
    - {at: 1800, check: {holder: a, plan: free}, remaining: {api: 20}}
    - {check: {holder: a, plan: team}, remaining: {api: 20}}
    - {check: {holder: a, plan: pro}, remaining: {api: 3020}}
    - {check: {holder: a, plan: free}, remaining: {api: 0}}
    - {refund: {holder: a, plan: free, cost: {requests: 1060}}, remaining: {api: 60}}
    - {check: {holder: a, plan: pro}, remaining: {api: 4080}}

- name: only listed hosts count, in any spelling
  policy: |
    hosts: [a.example, "[2001:db8::1]"]
    limits:
      sites: {rate: 2/minute, per: [holder, host]}
      first: {rate: 9/minute, when: {host: A.example}}
      unlisted: {rate: 9/minute, unless: {host: "*"}}
  steps:
    - {consume: {holder: a, host: a.example}, remaining: {sites: 1, first: 8}}
    - {consume: {holder: a, host: "A.EXAMPLE.:8443"}, remaining: {sites: 0, first: 7}}
    - {consume: {holder: a, host: "[2001:DB8::1]:80"}, remaining: {sites: 1}}
    - {consume: {holder: a, host: a.example.evil}, remaining: {sites: 1, unlisted: 8}}
    - {consume: {holder: a}, remaining: {sites: 0, unlisted: 7}}

- name: a correction finds its key by id, or after it has expired
  policy: |
    limits: {trial: {rate: 100/day, unit: tokens, when: {attributes.tier: trial}}}
    holders:
      a:
        keys:
          k:
            hash: sha256:8254c329a92850f6d539dd376f4816ee2764517da5e0235514af433164480d7a
            expires: 2027-01-01T00:01:00Z
            attributes: {tier: trial}
  steps:
    - {at: 0, consume: {api_key: k}, remaining: {trial: 100}}
    - {charge: {holder: a, key_id: k, cost: {tokens: 30}}, remaining: {trial: 70}}
    - {at: 61, consume: {api_key: k}, outcome: UNAUTHENTICATED}
    - {charge: {api_key: k, cost: {tokens: 30}}, remaining: {trial: 40}}
    - {refund: {holder: a, key_id: k, cost: {tokens: 5}}, remaining: {trial: 45}}
    - {charge: {holder: a, key_id: other, cost: {tokens: 5}}, remaining: {}}

- name: a 429 has the draft's problem type
  policy: "limits: {api: 1/minute}"
  steps:
    - consume: {holder: a}
      times: 2
      body: {type: "https://iana.org/assignments/http-problem-types#quota-exceeded", violated-policies: [api]}
    - {consume: {}, body: {type: null, status: 401}}
