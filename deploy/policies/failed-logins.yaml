# A login endpoint that counts only failures. Every try is charged before the password is checked,
# so guesses that race cannot pass the limit. After a success, the back end gives its try back: with
# Settle, or under nginx and Envoy in a response header,
#   Ration-Cost: requests=0

public: [POST /login]

limits:
  failures_by_address:
    rate: 20/hour
    per: ip
    routes: &login [POST /login]
    settle_within: 30s
    hidden: true # Headers would tell a guesser how to pace itself.
  failures_by_account: # Where the caller of ration knows the name that was typed.
    rate: 5/15m
    per: attributes.account
    when: {attributes.account: "*"}
    routes: *login
    hidden: true
