#pragma once

#include "model/base/error.h"

/* The lines of a file that a person wrote, whatever their editor added: without byte-order marks,
 * and without space at either end. A comment, which starts with # or ;, is an empty line. Free with
 * g_strfreev. */
char **text_file_lines(const char *path, GError **error);
