/* Builds a file into the program. */
#pragma once

#include "base/text.h"

/* Defines `static struct text name(void)`. `path` is a string literal. */
#define EMBED_FILE(name, path)                                                               \
    __asm__(".pushsection .rodata\n" #name "_start: .incbin \"" path "\"\n" #name            \
            "_end:\n.popsection");                                                           \
    extern __attribute__((visibility("hidden"))) const char name##_start[], name##_end[];    \
    static struct text name(void)                                                            \
    {                                                                                        \
        return (struct text){name##_start, (uintptr_t)name##_end - (uintptr_t)name##_start}; \
    }
