#pragma once

#include "model/base/error.h"

/* Maps a sealed, in-memory copy of a file, read-only and page-aligned. The copy keeps the file's
 * name in /proc/PID/maps. Mapping the file itself would let `cp new old` change answers, or end
 * the process with SIGBUS. */
GBytes *snapshot_map(const char *path, GError **error);

/* Returns a descriptor for reading, or -1. */
int open_regular_file(const char *path, size_t *size, GError **error);
