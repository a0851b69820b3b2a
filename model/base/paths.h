/* Where things are, for a program in its build folder and for an installed one. Each function
 * returns a path to free with g_free. */
#pragma once

#include <stdbool.h>

char *paths_default_config(void);

/* True for "owner/name", as the model hub spells a repository. */
bool paths_is_hub_name(const char *name);

char *paths_in_cache(const char *folder, const char *name);

/* The folder that `purify pull` fills for a repository. */
char *paths_pulled_model(const char *hub_name);

/* Resolves a path as users write it: "shipped:NAME" is one of the weights that come with purifyd,
 * "credential:NAME" is one that systemd passed in, "~/" is the home folder, and a relative path
 * starts at `base` (NULL: the working folder). */
char *paths_resolve(const char *path, const char *base);

/* As paths_resolve, but a hub name that is not a folder under `base` means the pulled model. */
char *paths_resolve_classifier(const char *name, const char *base);
