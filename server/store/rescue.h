/* Keeps the process alive when the kernel can no longer back a shared mapping with its file, as
 * after an I/O error or a forced switch to read-only. A page that raises SIGBUS is replaced with a
 * copy in plain memory. For one mapping in a process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* `bytes` maps the first `size` bytes of `fd`, and then all of the file again. It takes over `fd`.
 */
void rescue_start(char *bytes, size_t size, int fd);
void rescue_stop(void);

/* Whether any page has been replaced. What is written there does not outlive the process. */
bool rescue_has_happened(void);
