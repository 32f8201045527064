#include "store/store.h"

#include <sodium.h>

struct store_session *store_open(struct store *store, const struct store_loop *loop)
{
    return store->methods->open(store, loop);
}

void store_close(struct store_session *session)
{
    if (session)
        session->store->methods->close(session);
}

struct instant store_now(struct store_session *session)
{
    if (!session->has_now) {
        session->now = clock_now(session->store->clock);
        session->memory = session->store->methods->memory(session->store);
    }
    session->has_now = true;
    return session->now;
}

struct counter_key store_key(const struct store *store, struct text subject)
{
    unsigned char hash[crypto_shorthash_siphashx24_BYTES];
    crypto_shorthash_siphashx24(hash, (const unsigned char *)subject.data, subject.size,
                                store->secret);
    struct counter_key key;
    memcpy(&key, hash, sizeof key);
    return key;
}

void store_flush(struct store_session *session)
{
    session->store->methods->flush(session);
    session->has_now = false;
}
