#include "daemon/service.h"

/* It comes from several places, and a mistake in it shows only as poor answers. */
static void log_preprocessing(const char *model, const Description *description)
{
    const struct framing *framing = &description->framing;
    const float *mean = description->mean;
    const float *std = description->std;
    log_line(LEVEL_INFO,
             "model %s: resize to %s%zux%zu, crop to %zux%zu, %s, %s, mean %g %g %g, std %g %g %g, "
             "scores are %s",
             model, framing->keep_shape ? "cover " : "", framing->scaled_width,
             framing->scaled_height, framing->width, framing->height,
             description->layout == LAYOUT_NCHW ? "nchw" : "nhwc",
             description->blue_first ? "bgr" : "rgb", mean[0], mean[1], mean[2], std[0], std[1],
             std[2], description->scores == SCORES_LOGITS ? "logits" : "probabilities");
}

static void log_model(const Pipeline *pipeline)
{
    const Classifier *classifier = pipeline->classifier;
    log_line(LEVEL_INFO, "model %s: %zu classes, %s, defense %s", pipeline->name,
             classifier->classes,
             classifier->onnx ? "ONNX Runtime" : precision_names[classifier->precision],
             pipeline->defenses[0].name);
    if (classifier->onnx)
        log_preprocessing(pipeline->name, classifier->description);
    g_autoptr(GString) public_defenses = g_string_new(NULL);
    for (size_t i = 0; i < pipeline->defense_count; i++)
        if (pipeline->defenses[i].public_weights)
            g_string_append_printf(public_defenses, "%s%s", public_defenses->len ? ", " : "",
                                   pipeline->defenses[i].name);
    if (public_defenses->len)
        log_line(LEVEL_WARNING,
                 "model %s: public weights, which an attacker can have too, are used by %s; make "
                 "your own with `purify prepare`",
                 pipeline->name, public_defenses->str);
}

static void log_unused_sections(const Config *config)
{
    for (size_t i = 0; i < config->file->sections->len; i++) {
        const IniSection *section = config->file->sections->pdata[i];
        if (!config_uses_section(config, section))
            log_line(LEVEL_WARNING, "%s:%zu: warning: no model uses [defense %s]", section->path,
                     section->line, section->name);
    }
}

Service *service_read(const char *config_path, GError **error)
{
    g_autoptr(Service) service = g_new0(Service, 1);
    service->config = config_read(config_path, error);
    return service->config && settings_read(service->config->file, &service->settings, error)
               ? g_steal_pointer(&service)
               : NULL;
}

bool service_load(Service *service, PixelPool *pool, GError **error)
{
    const Config *config = service->config;
    size_t workers = service->settings.workers;
    g_assert(service->model_count == 0);
    service->models = g_new0(struct served_model, config->model_count);
    for (size_t m = 0; m < config->model_count; m++) {
        Pipeline *pipeline =
            pipeline_open(config, &config->models[m], (struct pipeline_options){0}, error);
        if (!pipeline)
            return false;
        Workspace **workspaces = g_new(Workspace *, workers);
        for (size_t w = 0; w < workers; w++) {
            workspaces[w] = workspace_new(pipeline, false);
            workspaces[w]->pixel_pool = pool;
            workspaces[w]->refused_formats = service->settings.refused_formats;
        }
        service->models[service->model_count++] =
            (struct served_model){pipeline, workspaces, &config->models[m].classifier};
    }
    log_unused_sections(config);
    if (service->settings.attack_routes)
        log_line(LEVEL_WARNING, "attack_routes is on, so any client can have images made that fool "
                                "the classifiers; it is only for demonstrations");
    for (size_t m = 0; m < service->model_count; m++)
        log_model(service->models[m].pipeline);
    return true;
}

void service_free(Service *service)
{
    if (!service)
        return;
    for (size_t m = 0; m < service->model_count; m++) {
        for (size_t w = 0; w < service->settings.workers; w++)
            workspace_free(service->models[m].workspaces[w]);
        g_free(service->models[m].workspaces);
        pipeline_free(service->models[m].pipeline);
    }
    g_free(service->models);
    settings_clear(&service->settings);
    config_free(service->config);
    g_free(service);
}

const struct served_model *service_find_model(const Service *service, const char *name)
{
    for (size_t m = 0; m < service->model_count; m++)
        if (g_str_equal(service->models[m].pipeline->name, name))
            return &service->models[m];
    return NULL;
}
