/* A summary's results as rows of text, for the terminal and for the page. */
#pragma once

#include "model/base/json.h"

enum {
    TABLE_COLUMNS = 10,
    TABLE_TEXT_COLUMNS = 3, /* the first so many are words, and the rest figures */
};

#define TABLE_WORST_CASE "worst case" /* in the attack's column */

/* Each row is TABLE_COLUMNS strings. The first is the headings. */
GPtrArray *table_rows(const cJSON *summary);

/* What the figures mean, in a few sentences. */
char *table_caption(const cJSON *summary);

/* The table, its caption and the warnings, as plain text. */
char *table_text(const cJSON *summary);
