#include "fleet/accounts/merge.h"

#include "base/log.h"

Changes *changes_of(struct arena *arena, const struct write *writes, size_t count, uint64_t version)
{
    Changes changes = RATION__V1__CHANGES__INIT;
    for (size_t i = 0; i < count; i++) {
        Ration__V1__Change *change = MESSAGE_ADD(arena, &changes, changes, DESCRIPTOR_OF(change));
        change->version = version + i;
        change->record = write_describe(arena, &writes[i]);
    }
    return message_clone(arena, &changes);
}

/* Of the record that the write would replace. */
static struct stamp *find_stamp(const struct registry *registry, const struct write *write)
{
    if (write->key) {
        struct stored_key *key = registry_find_key(registry, write->key->key.hash);
        return key ? &key->stamp : NULL;
    }
    struct stored_account *account =
        registry_find(registry, write->kind, write->account->account.name);
    return account ? &account->stamp : NULL;
}

/* A key that comes before its holder is lost on whoever reads the changes from their start. */
static bool follows_its_holder(const struct registry *registry, const struct write *write,
                               uint32_t mark)
{
    const struct stored_account *holder =
        write->key ? registry_find(registry, ACCOUNT_HOLDER, write->key->key.holder) : NULL;
    return !holder || holder->stamp.mark == mark;
}

void merge_changes(struct registry *registry, const Changes *changes, uint32_t mark)
{
    for (size_t i = 0; i < changes->n_changes; i++) {
        struct arena arena = {0};
        struct write write;
        uint64_t version = changes->changes[i]->version;
        if (write_from_record(&arena, changes->changes[i]->record, version, &write)) {
            struct stamp *old = find_stamp(registry, &write);
            uint32_t earned = follows_its_holder(registry, &write, mark) ? mark : 0;
            write_stamp(&write)->mark = earned;
            if (old && old->row == version && earned)
                old->mark = mark;
            if ((old && old->row >= version) || !registry_put(registry, &write, old ? old->row : 0))
                write_free(&write);
        } else {
            log_warning("skipped a change to the directory that this version cannot read");
        }
        arena_free(&arena);
    }
    registry_end_puts(registry);
}

void changes_keep_unmarked(struct arena *arena, const struct registry *registry, Changes *changes,
                           uint32_t mark)
{
    size_t kept = 0;
    for (size_t i = 0; i < changes->n_changes; i++) {
        struct write write;
        if (!write_from_record(arena, changes->changes[i]->record, 0, &write))
            continue;
        const struct stamp *stamp = find_stamp(registry, &write);
        if (stamp && stamp->mark != mark)
            changes->changes[kept++] = changes->changes[i];
        write_free(&write);
    }
    changes->n_changes = kept;
}
