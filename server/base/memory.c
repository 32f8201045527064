#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>

void *must(void *allocated)
{
    if (!allocated) {
        fputs("ration: out of memory\n", stderr);
        abort();
    }
    return allocated;
}
