#include "limit/state.h"

struct state state_edited(struct arena *arena, struct state state, const struct edit *edit)
{
    if (!edit->is_made)
        return state;
    size_t size = edit->kept + edit->tail.size;
    char *bytes = arena_alloc(arena, size);
    text_put(text_put(bytes, (struct text){state.bytes.data, edit->kept}), edit->tail);
    return (struct state){{bytes, size}, size ? edit->expires_ms : 0};
}
