/* A command's options as one table, parsed by GLib, with ranges checked and defaults in --help. */
#pragma once

#include "model/base/error.h"

/* Exactly one of text, size, real and flag is set. It holds the default, and receives the value. */
struct option {
    const char *name, *placeholder, *help;
    char **text; /* the caller frees it */
    size_t *size;
    double *real;
    bool *flag;
    double least, most;
    bool required;
};

struct usage {
    const char *operands; /* NULL if the command takes none; otherwise it needs at least one */
    const char *summary, *example;
    const struct option *options; /* ends with a NULL name */
};

/* Returns the operands, to free with g_strfreev. --help prints and exits. */
char **options_parse(const struct usage *usage, int argc, char **argv, GError **error);

/* The command as typed, quoted for a shell. */
char *options_command_line(int argc, char **argv);

/* The items between commas, each once. There must be one; `option` is for the message. */
char **options_split(const char *option, const char *list, GError **error);
