#include "api/rpc.h"

const struct method admin_methods[] = {
    {.handle = NULL},
};
