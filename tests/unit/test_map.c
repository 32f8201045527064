#include "support.h"

#include "base/map.h"

#include <stdlib.h>

#define NAMES 300000

struct item {
    struct text name;
    uint64_t number;
};

static void a_large_map_agrees_with_a_model_while_it_grows(void **unused)
{
    (void)unused;
    struct item *items = calloc(2UL * NAMES, sizeof *items);
    const struct item **model = (const struct item **)calloc(NAMES, sizeof(void *));
    struct map map = {.arena = NULL};
    size_t count = 0;
    for (size_t turn = 0; turn < 3UL * NAMES; turn++) {
        size_t number = below(NAMES);
        struct item *item = &items[2 * number + below(2)];
        *item = (struct item){{(const char *)&item->number, sizeof item->number}, number};
        bool puts = below(4);
        assert_ptr_equal(puts ? map_put(&map, item) : map_remove(&map, item->name), model[number]);
        count += (size_t)puts - (model[number] != NULL);
        model[number] = puts ? item : NULL;
        assert_int_equal(map.count, count);
    }
    struct map_walk walk = map_walk(&map);
    for (const struct item *item; (item = map_step(&walk)); count--)
        assert_ptr_equal(item, model[item->number]);
    assert_int_equal(count, 0);
    map_free(&map);
    free((void *)model);
    free(items);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_map_agrees_with_a_model_while_it_grows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
