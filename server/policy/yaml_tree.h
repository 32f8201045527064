/* YAML as a tree in which every scalar is text, with aliases and merge keys resolved. */
#pragma once

#include "policy/problems.h"

enum node_kind {
    NODE_EMPTY, /* a key with nothing after it */
    NODE_TEXT,
    NODE_LIST,
    NODE_MAP,
};

struct node {
    struct text text;
    enum node_kind kind;
    bool is_plain; /* unquoted */
    struct place place;
    size_t weight; /* its size with aliases expanded */
    size_t count;
    struct entry *entries;
};

/* In a map, keys are distinct text. In a list, there are none. */
struct entry {
    const struct node *key;
    const struct node *value;
};

/* The start of the file for NULL, which stands for a key that was left out. */
struct place node_place(const struct node *node);

bool node_is_null(const struct node *node);

/* Returns NULL, with a problem added, if the syntax is wrong. Lives in the problems' arena. */
const struct node *yaml_tree_parse(struct text source, struct problems *problems);
