#include "manage/name_index.h"

#include "base/bounds.h"
#include "base/hash.h"
#include "base/memory.h"

#include <stdlib.h>

static void forget_names(struct name_index *index)
{
    for (size_t i = 0; i < index->text_count; i++)
        buffer_free(&index->texts[i]);
    index->text_count = index->text_bytes = index->count = index->policy_hash = 0;
}

void name_index_free(struct name_index *index)
{
    forget_names(index);
    buffer_free(&index->added);
    free(index->texts);
    free((void *)index->names);
}

static void write_name(const struct name_index *index, const struct account *account,
                       struct buffer *out)
{
    if (index->is_by_org && !account->org.size)
        return;
    if (index->is_by_org) {
        buffer_add(out, account->org);
        buffer_add_char(out, MEMBER_SEPARATOR);
    }
    buffer_add(out, account->name);
    buffer_add_char(out, '\0');
}

static void write_names(const struct name_index *index, const struct accounts *accounts,
                        struct buffer *out)
{
    struct map_walk walk = map_walk(&accounts->by_name[index->kind]);
    for (const struct account *account; (account = map_step(&walk));)
        write_name(index, account, out);
}

void name_index_add(struct name_index *index, const struct account *account,
                    const struct account *old)
{
    if (old && (!index->is_by_org || text_equal(old->org, account->org)))
        return;
    pthread_mutex_lock(&index->lock);
    if (index->added.size < index->most_added_bytes) {
        write_name(index, account, &index->added);
    } else {
        buffer_free(&index->added);
        index->most_added_bytes = 0;
    }
    pthread_mutex_unlock(&index->lock);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static size_t place_after(const char *const *names, size_t count, const char *name)
{
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (strcmp(names[middle], name) <= 0)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* In order, once each, and without those that the index has. */
static size_t sort_new_names(const struct name_index *index, struct text text, const char ***names)
{
    size_t count = 0, kept = 0;
    for (size_t i = 0; i < text.size; i++)
        count += !text.data[i];
    const char **all = *names = (const char **)must(calloc(count + 1, sizeof *all));
    for (size_t i = 0; i < count; i++)
        all[i] = text_take_until(&text, '\0').data;
    qsort((void *)all, count, sizeof *all, compare_names);
    for (size_t i = 0; i < count; i++) {
        size_t place = place_after(index->names, index->count, all[i]);
        if (!(kept && strcmp(all[kept - 1], all[i]) == 0) &&
            !(place && strcmp(index->names[place - 1], all[i]) == 0))
            all[kept++] = all[i];
    }
    return kept;
}

/* Takes over the text. */
static void merge(struct name_index *index, struct buffer text)
{
    const char **new;
    size_t count = sort_new_names(index, buffer_text(&text), &new);
    if (count) {
        index->texts = must(reallocarray(index->texts, index->text_count + 1, sizeof text));
        index->texts[index->text_count++] = text;
        index->text_bytes += text.size;
        index->names = (const char **)must(
            reallocarray((void *)index->names, index->count + count, sizeof *new));
    } else {
        buffer_free(&text);
    }
    for (size_t left = count, end = index->count; left; left--) {
        size_t place = place_after(index->names, end, new[left - 1]);
        memmove((void *)&index->names[place + left], (void *)&index->names[place],
                (end - place) * sizeof *new);
        index->names[place + left - 1] = new[left - 1];
        end = place;
    }
    index->count += count;
    free((void *)new);
}

size_t name_index_seek(struct name_index *index, const struct directory *directory,
                       const struct policy *policy, const char *after)
{
    pthread_mutex_lock(&index->lock);
    bool starts_over = !index->most_added_bytes || index->text_bytes > 2 * index->first_bytes + MIB;
    struct buffer text = index->added;
    index->added = (struct buffer){0};
    index->most_added_bytes = index->text_bytes + 16 * MIB;
    pthread_mutex_unlock(&index->lock);

    if (starts_over) {
        forget_names(index);
        write_names(index, &directory->stored, &text);
    }
    uint64_t policy_hash = hash_text(policy->version, 0);
    if (index->policy_hash != policy_hash)
        write_names(index, &policy->accounts, &text);
    index->policy_hash = policy_hash;
    merge(index, text);
    if (starts_over)
        index->first_bytes = index->text_bytes;
    return place_after(index->names, index->count, after);
}
