#include "input/csv_accounts.h"

#include "base/escape.h"
#include "base/memory.h"
#include "policy/account.h"
#include "wire/field.h"

#define NOWHERE SIZE_MAX

static const struct known_column {
    const char *heading;
    enum column_role role;
    const char *field;
} known_columns[] = {
    {"name", COLUMN_ACCOUNT, "name"},
    {"holder", COLUMN_ACCOUNT, "name"},
    {"as_of", COLUMN_ACCOUNT, "as_of"},
    {"holder.disabled", COLUMN_ACCOUNT, "disabled"},
    {"id", COLUMN_KEY, "id"},
    {"key_id", COLUMN_KEY, "id"},
    {"hash", COLUMN_KEY, "hash"},
    {"key_hash", COLUMN_KEY, "hash"},
    {"expires", COLUMN_KEY, "expires"},
    {"revoked", COLUMN_KEY, "revoked"},
    {"key.disabled", COLUMN_KEY, "disabled"},
};

static struct csv_column column_of(struct text heading)
{
    struct text name = heading;
    for (size_t i = 0; i < COUNT_OF(known_columns); i++)
        if (text_names_field(heading, known_columns[i].heading))
            return (struct csv_column){known_columns[i].role, heading,
                                       text_of(known_columns[i].field)};
    for (size_t i = 0; i < ACCOUNT_FIELD_COUNT; i++)
        if (text_names_field(heading, account_fields[i].name))
            return (struct csv_column){COLUMN_ACCOUNT, heading, text_of(account_fields[i].name)};
    enum column_role role = text_take_prefix_folded(&name, "limits.")       ? COLUMN_OVERRIDE
                            : text_take_prefix_folded(&name, "attributes.") ? COLUMN_ATTRIBUTE
                            : heading.size                                  ? COLUMN_UNKNOWN
                                                                            : COLUMN_UNNAMED;
    return (struct csv_column){role, heading, name};
}

static bool is_field(const struct csv_column *column, enum column_role role, const char *name)
{
    return column->role == role && text_is(column->name, name);
}

size_t csv_header_score(const struct text *cells, size_t count)
{
    size_t score = 0;
    bool has_name = false;
    for (size_t i = 0; i < count; i++) {
        struct csv_column column = column_of(cells[i]);
        score += column.role != COLUMN_UNNAMED && column.role != COLUMN_UNKNOWN;
        has_name |=
            is_field(&column, COLUMN_ACCOUNT, "name") || is_field(&column, COLUMN_ACCOUNT, "org");
    }
    return has_name ? score : 0;
}

static size_t find_column(const struct csv_columns *columns, enum column_role role,
                          const char *name)
{
    for (size_t i = 0; i < columns->count; i++)
        if (is_field(&columns->items[i], role, name))
            return i;
    return NOWHERE;
}

static const char *check_columns(struct arena *arena, const struct csv_columns *columns)
{
    struct map seen[COLUMN_ATTRIBUTE + 1];
    for (size_t i = 0; i < COUNT_OF(seen); i++)
        seen[i] = (struct map){.arena = arena};
    bool has_hash = find_column(columns, COLUMN_KEY, "hash") != NOWHERE;
    for (struct csv_column *column = columns->items; column < columns->items + columns->count;
         column++) {
        const char *heading = quoted(arena, column->heading);
        /* It may be a misspelt restriction. */
        if (column->role == COLUMN_UNKNOWN)
            return arena_printf(arena,
                                "the column %s is no field; remove or rename it. `ration import "
                                "--help` lists the fields",
                                heading);
        if (column->role != COLUMN_UNNAMED && map_put(&seen[column->role], &column->name))
            return arena_printf(arena, "the column %s repeats an earlier one", heading);
        if ((column->role == COLUMN_KEY || column->role == COLUMN_ATTRIBUTE) && !has_hash)
            return arena_printf(
                arena, "the column %s belongs to a key, so it needs a column `hash`", heading);
    }
    return columns->are_orgs && has_hash ? "a key needs a column `holder`" : NULL;
}

const char *csv_header_read(struct arena *arena, const struct text *cells, size_t count,
                            bool are_orgs, struct csv_columns *columns)
{
    *columns = (struct csv_columns){ARENA_NEW(arena, struct csv_column, count), .count = count};
    struct csv_column *disabled = NULL;
    size_t account_count = 0;
    for (size_t i = 0; i < count; i++) {
        struct csv_column *column = &columns->items[i];
        *column = column_of(arena_copy(arena, cells[i]));
        if (text_names_field(cells[i], "disabled"))
            disabled = column;
        else
            account_count += column->role == COLUMN_ACCOUNT || column->role == COLUMN_OVERRIDE;
    }
    columns->name_at = find_column(columns, COLUMN_ACCOUNT, "name");
    columns->are_orgs = are_orgs || columns->name_at == NOWHERE;
    if (columns->name_at == NOWHERE) {
        columns->name_at = find_column(columns, COLUMN_ACCOUNT, "org");
        columns->items[columns->name_at].name = TEXT("name");
    } else if (are_orgs && text_names_field(cells[columns->name_at], "holder")) {
        return "with --orgs, there is no column `holder`";
    }
    bool has_hash = find_column(columns, COLUMN_KEY, "hash") != NOWHERE;
    columns->are_keys = has_hash && account_count == 1;
    if (disabled && columns->are_keys)
        disabled->role = COLUMN_KEY;
    else if (disabled && has_hash)
        return "the column `disabled` could be the holder's or the key's; call it "
               "`holder.disabled` or `key.disabled`";
    return check_columns(arena, columns);
}

/* As spreadsheets and databases write them. */
static const char *read_flag(struct text *value)
{
    static const char *const words[] = {"false", "true", "f", "t", "no", "yes", "n", "y", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (text_equal_folded(*value, text_of(words[i]))) {
            *value = text_of(words[i % 2]);
            return NULL;
        }
    }
    return "write true or false";
}

static bool is_flag(const struct csv_column *column)
{
    for (size_t i = 0; column->role == COLUMN_ACCOUNT && i < ACCOUNT_FIELD_COUNT; i++)
        if (text_is(column->name, account_fields[i].name))
            return account_fields[i].type == FIELD_SETTING;
    return is_field(column, COLUMN_KEY, "disabled") || is_field(column, COLUMN_KEY, "revoked");
}

static const char *read_cell(struct arena *arena, const struct csv_column *column,
                             struct text value, Account *account, Key *key)
{
    const char *problem = is_flag(column) ? read_flag(&value) : NULL;
    if (!text_is_utf8(value))
        return "it is not UTF-8; save the file as CSV UTF-8";
    if (column->role != COLUMN_ATTRIBUTE && text_has(value, '\n'))
        return "it holds a line break; is a quote missing?";
    if (column->role == COLUMN_UNNAMED)
        return "it has no heading; does a cell with a separator lack its quotes?";
    if (column->role == COLUMN_OVERRIDE) {
        OverrideEntry *entry =
            MESSAGE_ADD(arena, account, limits, DESCRIPTOR_OF(account__limits_entry));
        entry->key = to_wire(column->name);
        entry->value = message_new(arena, &DESCRIPTOR_OF(override));
        entry->value->rate = to_wire(value);
    } else if (column->role == COLUMN_ATTRIBUTE) {
        KeyAttribute *entry =
            MESSAGE_ADD(arena, key, attributes, DESCRIPTOR_OF(key__attributes_entry));
        entry->key = to_wire(column->name);
        entry->value = to_wire(value);
    } else {
        message_set_text(column->role == COLUMN_KEY ? (void *)key : account, column->name.data,
                         value);
    }
    return problem;
}

/* Databases write these for a value that is missing. */
static bool is_null(struct text cell)
{
    return !cell.size || text_is(cell, "NULL") || text_is(cell, "\\N");
}

const char *csv_record_read(struct arena *arena, const struct csv_columns *columns,
                            const struct text *cells, size_t count, Record **record)
{
    static const struct csv_column unnamed;
    Account *account = message_new(arena, &DESCRIPTOR_OF(account));
    Key *key = message_new(arena, &DESCRIPTOR_OF(key));
    const char *problem = NULL;
    bool is_blank = true, is_header = count == columns->count;
    for (size_t i = 0; i < count; i++) {
        const struct csv_column *column = i < columns->count ? &columns->items[i] : &unnamed;
        is_header &= text_equal(cells[i], column->heading);
        if (i == columns->name_at ? !cells[i].size : is_null(cells[i]))
            continue;
        is_blank = false;
        const char *own = read_cell(arena, column, cells[i], account, key);
        if (own && !problem)
            problem = column->heading.size
                          ? arena_printf(arena, "%s: %s", column->heading.data, own)
                          : arena_printf(arena, "column %zu: %s", i + 1, own);
    }
    *record = is_blank || is_header ? NULL : message_new(arena, &DESCRIPTOR_OF(record));
    if (!*record)
        return NULL;
    if (count == 1 && columns->count > 1 && !problem)
        problem = "it has no separator, so it may be a footer; end a row of only a name with one";
    if (columns->are_keys) {
        key->holder = account->name;
        (*record)->key = key;
        return problem;
    }
    if (key->hash.len || key->id.len)
        *ARENA_PUSH(arena, account->keys, account->n_keys) = key;
    *(columns->are_orgs ? &(*record)->org : &(*record)->holder) = account;
    return problem;
}
