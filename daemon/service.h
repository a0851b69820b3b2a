/* Everything that a config makes: the settings, the loaded models, and each worker's workspaces. It
 * does not change once it is open; a reload makes another. */
#pragma once

#include "daemon/settings.h"
#include "defense/workspace.h"

#include <stdatomic.h>

struct served_model {
    Pipeline *pipeline;
    Workspace **workspaces; /* one for each worker */
    const struct classifier_source *source;
};

typedef struct service {
    Config *config;
    struct settings settings;
    size_t model_count;
    struct served_model *models; /* the first is the default */
    atomic_size_t users;         /* see runtime.h */
} Service;

/* Reads the config and the settings. `config_path` may be NULL for the default config. */
Service *service_read(const char *config_path, GError **error);

/* Loads every model, and logs what it finds. The pool must outlive the service. */
bool service_load(Service *service, PixelPool *pool, GError **error);

void service_free(Service *service);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Service, service_free)

const struct served_model *service_find_model(const Service *service, const char *name);
