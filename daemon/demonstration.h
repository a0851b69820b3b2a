#pragma once

#include "daemon/service.h"
#include "defense/verdict.h"

/* PGD on the bare classifier, away from its answer in `undefended`. The classifier is opened again
 * for it, so that serving never holds a backward pass. NULL if its files have changed since. */
Image *demonstrate_attack(const struct served_model *model, const Verdict *undefended,
                          size_t epsilon);
