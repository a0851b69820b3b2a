#pragma once

#include <stddef.h>

/* The cores that this process may run on, or its cgroup's quota, rounded up, if that is less. */
size_t cores_available(void);

/* The quota alone, or SIZE_MAX if there is none. /proc and /sys are looked for under `root`. */
size_t cores_in_quota(const char *root);
