#include "fleet/accounts/merge.h"

#include "base/log.h"
#include "manage/update.h"

#include <assert.h>
#include <sys/param.h>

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

/* A key that comes before its holder is lost on whoever reads the changes from their start. */
static bool follows_its_holder(const struct registry *registry, const struct write *write,
                               uint32_t mark)
{
    const struct stored_account *holder =
        write->key ? registry_find(registry, ACCOUNT_HOLDER, write->key->key.holder) : NULL;
    return !holder || holder->stamp.mark == mark;
}

static Record *join(struct arena *arena, const struct write *later, const struct write *earlier)
{
    uint32_t deletions = MAX(write_stamp(later)->deletions, write_stamp(earlier)->deletions);
    const struct write *winner = write_stamp(later)->deletions == deletions ? later : earlier;
    if (later->key && later->key->key.is_revoked != earlier->key->key.is_revoked)
        winner = later->key->key.is_revoked ? later : earlier;
    Record *record = write_describe(arena, winner);
    record_set_deletions(record, deletions);

    if (later->account && earlier->account && earlier->account->as_of_ms &&
        !write_is_deletion(later) && !write_is_deletion(earlier) &&
        write_stamp(later)->deletions == write_stamp(earlier)->deletions) {
        Account *fields = stored_account_describe(arena, earlier->account);
        STRING_ADD(arena, fields, clear, "*");
        account_update(&(struct account_update){arena, record_account(record), fields,
                                                .takes_only_later = true});
    }
    return record;
}

static struct text bytes_of(struct arena *arena, const struct write *write)
{
    return message_bytes(arena, write_describe(arena, write));
}

/* Takes over the write. Returns whether the other copies need the result. */
static bool merge_write(struct registry *registry, struct arena *arena, struct write *write,
                        uint32_t mark)
{
    struct write old, joined;
    uint32_t earned = follows_its_holder(registry, write, mark) ? mark : 0;
    write_stamp(write)->mark = earned;
    if (!registry_find_old(registry, write, &old)) {
        if (!registry_put(registry, write, 0))
            write_free(write);
        return false;
    }
    uint64_t version = write_stamp(write)->row, old_version = write_stamp(&old)->row;
    struct text theirs = bytes_of(arena, write), ours = bytes_of(arena, &old);
    bool is_later = version > old_version;
    if (!is_later && text_equal(theirs, ours)) {
        if (version == old_version && earned)
            write_stamp(&old)->mark = mark;
        write_free(write);
        return false;
    }
    bool is_made =
        write_from_record(arena, is_later ? join(arena, write, &old) : join(arena, &old, write),
                          MAX(version, old_version), &joined);
    assert(is_made);
    write_free(write);

    struct text result = bytes_of(arena, &joined);
    bool is_theirs = version >= old_version && text_equal(result, theirs);
    bool is_ours = !is_later && text_equal(result, ours);
    write_stamp(&joined)->mark = is_theirs ? earned : 0;
    if (is_ours || !registry_put(registry, &joined, old_version))
        write_free(&joined);
    return !is_theirs && !is_ours;
}

bool merge_changes(struct registry *registry, const Changes *changes, uint32_t mark)
{
    bool has_news = false;
    for (size_t i = 0; i < changes->n_changes; i++) {
        struct arena arena = {0};
        struct write write;
        if (write_from_record(&arena, changes->changes[i]->record, changes->changes[i]->version,
                              &write))
            has_news |= merge_write(registry, &arena, &write, mark);
        else
            log_warning("skipped a change to the directory that this version cannot read");
        arena_free(&arena);
    }
    registry_end_puts(registry);
    return has_news;
}

void changes_keep_unmarked(struct arena *arena, const struct registry *registry, Changes *changes,
                           uint32_t mark)
{
    size_t kept = 0;
    for (size_t i = 0; i < changes->n_changes; i++) {
        struct write write;
        if (!write_from_record(arena, changes->changes[i]->record, 0, &write))
            continue;
        struct write old;
        if (registry_find_old(registry, &write, &old) && write_stamp(&old)->mark != mark)
            changes->changes[kept++] = changes->changes[i];
        write_free(&write);
    }
    changes->n_changes = kept;
}
