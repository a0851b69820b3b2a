/* The main thread: signals, systemd, and the clock by which slow clients are cut off. */
#pragma once

#include "model/base/error.h"

/* Loads the config, and serves until SIGTERM or SIGINT. The first two are as for runtime_open. */
bool lifecycle_run(const char *config_path, const char *address, GError **error);
