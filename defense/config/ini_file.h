/* An INI file whose sections and settings remember their lines, so that any later complaint can
 * say FILE:LINE. A section header is [kind] or [kind name]. */
#pragma once

#include "model/base/error.h"

struct ini_setting {
    char *key, *value;
    size_t line;
};

typedef struct ini_section {
    const char *path;
    size_t line;
    char *kind, *name; /* the name is "" if there is none */
    GPtrArray *settings;
} IniSection;

typedef struct ini_file {
    char *path, *folder;
    GPtrArray *sections;
} IniFile;

/* Refuses a section or a key that appears twice. */
IniFile *ini_file_read(const char *path, GError **error);
void ini_file_free(IniFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(IniFile, ini_file_free)

const IniSection *ini_find_section(const IniFile *file, const char *kind, const char *name);

/* Starts *error's message with the place of `key`, or of the section if it has no such key.
 * Returns false. */
bool ini_blame(const IniSection *section, const char *key, GError **error);

#define INI_FAIL(section, key, error, ...)                                                         \
    ((void)FAIL(error, __VA_ARGS__), (void)ini_blame(section, key, error), false)

/* The rest take NULL for a section without settings. Lists of strings end with NULL. */
#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

bool ini_check_keys(const IniSection *section, const char *const *known, GError **error);

const char *ini_text(const IniSection *section, const char *key);

/* The file that a key names, resolved from the INI file's folder. The key must be there. */
char *ini_path(const IniFile *file, const IniSection *section, const char *key, GError **error);

/* The items between commas; empty if the key is absent. Free with g_strfreev. */
char **ini_list(const IniSection *section, const char *key);

/* These leave *value alone if the key is absent. */
bool ini_size(const IniSection *section, const char *key, size_t least, size_t most, size_t *value,
              GError **error);
bool ini_choice(const IniSection *section, const char *key, const char *const *choices,
                size_t *value, GError **error);
bool ini_flag(const IniSection *section, const char *key, bool *value, GError **error);

/* The same checks for one item of a list. */
bool ini_parse_size(const IniSection *section, const char *key, const char *text, size_t least,
                    size_t most, size_t *value, GError **error);
bool ini_parse_real(const IniSection *section, const char *key, const char *text, double least,
                    double most, double *value, GError **error);
bool ini_parse_choice(const IniSection *section, const char *key, const char *text,
                      const char *const *choices, size_t *value, GError **error);
