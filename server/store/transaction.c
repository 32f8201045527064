#include "store/transaction.h"

void cell_overflow(struct cell *cell)
{
    cell->had_no_room = true;
    if (cell->overflow_key) {
        cell->key = *cell->overflow_key;
        cell->class = COUNTER_SHARED;
    }
}
