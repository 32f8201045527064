/* What a token with the role `support` may do to an account. */
#pragma once

#include "manage/change.h"

/* CHANGE_STAGED, though it stages nothing, if the write only sets or clears brief overrides. */
enum change_result support_check(struct change *change, enum account_kind kind,
                                 const Account *write);
