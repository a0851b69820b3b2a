/* labels.csv, as people and spreadsheets save it. docs/evaluation.md lists what is accepted. */
#pragma once

#include "tools/dataset/class_names.h"

#define LABEL_FILE "labels.csv"
#define UNLABELLED SIZE_MAX

/* `files` are the folder's images, by their paths inside it. Writes a class, or UNLABELLED, for
 * each, and appends to `missing` the rows that name none of them. Nothing else is ever opened. */
bool label_file_read(const char *path, const GPtrArray *files, const ClassNames *names,
                     size_t *labels, GPtrArray *missing, GError **error);

/* Appends a row that label_file_read reads back, and that a spreadsheet keeps as text. */
void label_file_append(GString *text, const char *file, const ClassNames *names, size_t label);
