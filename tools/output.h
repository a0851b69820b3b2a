/* Files that a command writes. */
#pragma once

#include "model/base/error.h"

/* Makes the folder for the file that --`option` names, and finds out now, before hours of work,
 * whether it can be written. */
bool output_prepare(const char *option, const char *path, GError **error);

/* Writes in place, so a link or a pipe stays what it is. "-" is standard output. */
bool output_write_text(const char *path, const char *text, GError **error);

/* Append a quoted cell, and then `end`. A spreadsheet will not take the cell for a formula: such a
 * text gets an apostrophe first, and such a path "./". */
void csv_append_text(GString *csv, const char *text, char end);
void csv_append_path(GString *csv, const char *path, char end);
