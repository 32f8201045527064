/* Where a server's tokens are. */
#pragma once

#include "command/command.h"
#include "service/tokens.h"

/* By kind of access: its flag, and the file that a server makes in its data folder without that. */
extern const struct token_file {
    const char *kind;
    const char *flag;
    const char *usual_name;
} token_files[ACCESS_OPEN];

/* NULL if neither its flag nor --data is given. */
const char *token_file_path(const struct arguments *arguments, enum access access);
