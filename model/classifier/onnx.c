#include "model/classifier/onnx.h"

#include "model/base/memory.h"
#include "model/files/tensor_file.h"

#include <float.h>
#include <math.h>
#include <onnxruntime_c_api.h>
#include <pthread.h>
#include <xxhash.h>

enum {
    API_VERSION = 18,
    MAX_RANK = 4,
};

/* An input or an output. A size that the model leaves open is -1. */
struct port {
    const char *name;
    ONNXTensorElementDataType type;
    size_t rank;
    int64_t sizes[MAX_RANK];
};

struct onnx_model {
    OrtSession *session;
    GStringChunk *strings;
    const Description *description;
    struct port input, output;
    size_t channels, classes;
};

static const OrtApi *ort;
static OrtEnv *environment;
static OrtAllocator *allocator;
static OrtMemoryInfo *plain_memory;

#define ORT_CLEANUP(type)                                                                          \
    static void release_##type(Ort##type *object)                                                  \
    {                                                                                              \
        ort->Release##type(object);                                                                \
    }                                                                                              \
    G_DEFINE_AUTOPTR_CLEANUP_FUNC(Ort##type, release_##type)
ORT_CLEANUP(SessionOptions)
ORT_CLEANUP(TypeInfo)
ORT_CLEANUP(TensorTypeAndShapeInfo)
ORT_CLEANUP(ModelMetadata)
ORT_CLEANUP(Value)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(OnnxModel, onnx_free)

static bool check(OrtStatus *status, GError **error)
{
    if (!status)
        return true;
    g_autofree char *message = g_strdelimit(g_strdup(ort->GetErrorMessage(status)), "\n", ' ');
    ort->ReleaseStatus(status);
    return FAIL(error, "ONNX Runtime: %s", g_strchomp(message));
}

/* For a call that only a lack of memory can fail. */
static void must(OrtStatus *status)
{
    if (status)
        g_error("ONNX Runtime: %s", ort->GetErrorMessage(status));
}

/* ONNX Runtime's official builds store a device identifier and upload usage events unless this
 * variable is set; DisableTelemetryEvents comes too late for the first event. This runs before
 * main, because setenv is not thread-safe and a reload may open the first ONNX model. */
[[gnu::constructor]] static void disable_telemetry(void)
{
    g_setenv("ORT_DISABLE_TELEMETRY", "1", true);
}

static void start_library(void)
{
    ort = OrtGetApiBase()->GetApi(API_VERSION);
    must(ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "purifyd", &environment));
    must(ort->DisableTelemetryEvents(environment));
    must(ort->GetAllocatorWithDefaultOptions(&allocator));
    must(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &plain_memory));
}

static const char *keep_string(OnnxModel *model, char *given)
{
    const char *kept = given ? g_string_chunk_insert(model->strings, given) : NULL;
    must(ort->AllocatorFree(allocator, given));
    return kept;
}

static uint64_t hash_file(GMappedFile *file, uint64_t seed)
{
    return XXH3_64bits_withSeed(g_mapped_file_get_contents(file), g_mapped_file_get_length(file),
                                seed);
}

/* Exporters may put the weights in a second file. Left to itself the library would keep that
 * mapped, and overwriting it would then kill the daemon; handed over like this, it is copied. */
static GMappedFile *add_weights_file(const char *path, OrtSessionOptions *options)
{
    for (const char *joint = "._"; *joint; joint++) {
        g_autofree char *beside = g_strdup_printf("%s%cdata", path, *joint);
        g_autofree char *name = g_path_get_basename(beside);
        GMappedFile *file = g_mapped_file_new(beside, false, NULL);
        if (!file)
            continue;
        char *bytes = g_mapped_file_get_contents(file); /* NULL if it is empty */
        must(ort->AddExternalInitializersFromFilesInMemory(
            options, (const char *[]){name}, (char *[]){bytes ? bytes : ""},
            (size_t[]){g_mapped_file_get_length(file)}, 1));
        return file;
    }
    return NULL;
}

OnnxModel *onnx_open(const char *path, uint64_t *fingerprint, GError **error)
{
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start_library);
    g_autoptr(GMappedFile) file = g_mapped_file_new(path, false, error);
    if (!file)
        return NULL;
    g_autoptr(OrtSessionOptions) options = NULL;
    must(ort->CreateSessionOptions(&options));
    must(ort->SetIntraOpNumThreads(options, 1));
    must(ort->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_FATAL));
    g_autoptr(GMappedFile) weights = add_weights_file(path, options);
    *fingerprint = hash_file(file, weights ? hash_file(weights, 0) : 0);
    g_autoptr(OnnxModel) model = g_new0(OnnxModel, 1);
    model->strings = g_string_chunk_new(256);
    return check(ort->CreateSession(environment, path, options, &model->session), error)
               ? g_steal_pointer(&model)
               : NULL;
}

void onnx_free(OnnxModel *model)
{
    if (!model)
        return;
    ort->ReleaseSession(model->session);
    g_string_chunk_free(model->strings);
    g_free(model);
}

const char *onnx_metadata(OnnxModel *model, const char *key)
{
    g_autoptr(OrtModelMetadata) metadata = NULL;
    char *value = NULL;
    must(ort->SessionGetModelMetadata(model->session, &metadata));
    must(ort->ModelMetadataLookupCustomMetadataMap(metadata, allocator, key, &value));
    return keep_string(model, value);
}

/* What is no tensor, or has too many axes, gets a rank of 0. */
static struct port read_port(OnnxModel *model, bool is_input, size_t index)
{
    char *name = NULL;
    g_autoptr(OrtTypeInfo) info = NULL;
    const OrtTensorTypeAndShapeInfo *tensor = NULL;
    must((is_input ? ort->SessionGetInputName : ort->SessionGetOutputName)(model->session, index,
                                                                           allocator, &name));
    must((is_input ? ort->SessionGetInputTypeInfo : ort->SessionGetOutputTypeInfo)(model->session,
                                                                                   index, &info));
    must(ort->CastTypeInfoToTensorInfo(info, &tensor));
    struct port port = {keep_string(model, name)};
    if (tensor) {
        must(ort->GetTensorElementType(tensor, &port.type));
        must(ort->GetDimensionsCount(tensor, &port.rank));
        port.rank = port.rank <= MAX_RANK ? port.rank : 0;
        must(ort->GetDimensions(tensor, port.sizes, port.rank));
    }
    return port;
}

static bool is_channel_count(int64_t size)
{
    return size == 1 || size == 3;
}

static bool bind_size(int64_t *model_width, int64_t *model_height, struct framing *framing,
                      GError **error)
{
    bool fixed = *model_width > 0 && *model_height > 0;
    if (!fixed && !framing->width)
        return FAIL(error, "its input may have any size; set input_size to the one it learnt on");
    if (MAX(*model_width, *model_height) > MAX_INPUT_SIDE)
        return FAIL(error, "its input has a side of more than %d", MAX_INPUT_SIDE);
    if (!framing->width) {
        framing->width = (size_t)*model_width;
        framing->height = (size_t)*model_height;
    }
    if (fixed &&
        (framing->width != (size_t)*model_width || framing->height != (size_t)*model_height))
        return FAIL(error,
                    "its input is %dx%d, where input_size or the JSON beside it says %zux%zu",
                    (int)*model_width, (int)*model_height, framing->width, framing->height);
    *model_width = (int64_t)framing->width;
    *model_height = (int64_t)framing->height;
    return true;
}

static bool bind_input(OnnxModel *model, Description *description, GError **error)
{
    size_t count = 0;
    must(ort->SessionGetInputCount(model->session, &count));
    if (count != 1)
        return FAIL(error, "it has %zu inputs, and purifyd can give it only an image", count);
    struct port *input = &model->input;
    *input = read_port(model, true, 0);
    description->takes_levels = input->type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
    if (input->type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT && !description->takes_levels)
        return FAIL(error, "its input is neither float32 nor uint8; export it with one of those");
    if (input->rank < 3)
        return FAIL(error, "its input is not an image: it needs 3 or 4 axes");
    if (input->rank == 4 && input->sizes[0] > 1)
        return FAIL(error, "it takes %d images at once; export it for 1, or for any number",
                    (int)input->sizes[0]);
    input->sizes[0] = input->rank == 4 ? 1 : input->sizes[0];
    int64_t *sizes = input->sizes + input->rank - 3;
    if (!description->layout && is_channel_count(sizes[0]) == is_channel_count(sizes[2]))
        return FAIL(error,
                    "its input's shape does not show one axis of 1 or 3 channels; set layout");
    if (!description->layout)
        description->layout = is_channel_count(sizes[0]) ? LAYOUT_NCHW : LAYOUT_NHWC;
    bool planar = description->layout == LAYOUT_NCHW;
    int64_t *channels = &sizes[planar ? 0 : 2];
    *channels = *channels < 0 ? 3 : *channels;
    if (!is_channel_count(*channels))
        return FAIL(error, "in that layout, its input has %d channels", (int)*channels);
    model->channels = (size_t)*channels;
    return bind_size(&sizes[planar + 1], &sizes[planar], &description->framing, error);
}

/* A guess would give wrong answers that look right. */
static bool check_normalisation(const OnnxModel *model, GError **error)
{
    const Description *description = model->description;
    return description->takes_levels || (description->has_mean && description->has_std) ||
           FAIL(error, "nothing says how its input is normalised; in a [model] section, set mean "
                       "and std, such as ImageNet's mean = 0.485, 0.456, 0.406 and std = 0.229, "
                       "0.224, 0.225, or mean = 0 and std = 1 for levels from 0 to 1");
}

static bool bind_output(OnnxModel *model, const char *wanted, GError **error)
{
    size_t count = 0;
    must(ort->SessionGetOutputCount(model->session, &count));
    g_autoptr(GString) names = g_string_new(NULL);
    size_t candidates = 0;
    for (size_t i = 0; i < count; i++) {
        struct port port = read_port(model, false, i);
        if (port.type != ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT)
            continue;
        g_string_append_printf(names, "%s'%s'", names->len ? ", " : "", port.name);
        if (wanted ? g_str_equal(wanted, port.name) : count == 1 || port.rank <= 2) {
            model->output = port;
            candidates++;
        }
    }
    if (names->len == 0)
        return FAIL(error, "it has no float32 output");
    return candidates == 1 ||
           FAIL(error, "set output to the one that has the classes' scores: one of %s", names->str);
}

/* As Pillow's convert("L"). */
static uint8_t luma(const uint8_t *pixel)
{
    return (uint8_t)((19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 0x8000) >> 16);
}

static void write_input(const OnnxModel *model, const Image *image, void *values)
{
    const Description *description = model->description;
    size_t count = image->width * image->height;
    bool planar = description->layout == LAYOUT_NCHW;
    size_t step = planar ? 1 : model->channels;
    for (size_t c = 0; c < model->channels; c++) {
        float normalised[256];
        description_normalise(description, c, normalised);
        size_t own = description->blue_first ? 2 - c : c;
        for (size_t p = 0, at = planar ? c * count : c; p < count; p++, at += step) {
            const uint8_t *pixel = image->pixels + 3 * p;
            uint8_t level = model->channels == 1 ? luma(pixel) : pixel[own];
            if (description->takes_levels)
                ((uint8_t *)values)[at] = level;
            else
                ((float *)values)[at] = normalised[level];
        }
    }
}

/* The output as it is. Free with g_free. */
static float *infer(const OnnxModel *model, const Image *image, size_t *count, GError **error)
{
    const struct port *port = &model->input;
    size_t bytes = image->width * image->height * model->channels *
                   (model->description->takes_levels ? 1 : sizeof(float));
    g_autofree void *values = aligned_new(bytes);
    write_input(model, image, values);
    g_autoptr(OrtValue) input = NULL;
    g_autoptr(OrtValue) output = NULL;
    must(ort->CreateTensorWithDataAsOrtValue(plain_memory, values, bytes, port->sizes, port->rank,
                                             port->type, &input));
    if (!check(ort->Run(model->session, NULL, &port->name, (const OrtValue *[]){input}, 1,
                        &model->output.name, 1, &output),
               error))
        return NULL;
    g_autoptr(OrtTensorTypeAndShapeInfo) shape = NULL;
    void *scores = NULL;
    must(ort->GetTensorTypeAndShape(output, &shape));
    must(ort->GetTensorShapeElementCount(shape, count));
    must(ort->GetTensorMutableData(output, &scores));
    return *count ? g_memdup2(scores, *count * sizeof(float))
                  : FAIL_NULL(error, "its output is empty");
}

static bool are_shares(const float *scores, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += scores[i] >= 0 ? scores[i] : NAN;
    return fabs(sum - 1) < 0.01;
}

/* On a dark and a light image, whose logits would not both pass for probabilities. */
static bool try_out(OnnxModel *model, Description *description, GError **error)
{
    g_autoptr(Image) image = image_new(description->framing.width, description->framing.height);
    bool shares = true;
    for (size_t trial = 0; trial < 2 && shares; trial++) {
        for (size_t i = 0; i < image_bytes(image); i++)
            image->pixels[i] = (uint8_t)(128 * trial + i * i / 7 % 128);
        g_autofree float *scores = infer(model, image, &model->classes, error);
        if (!scores)
            return false;
        if (!floats_are_finite(scores, model->classes))
            return FAIL(error, "its scores are not all finite numbers");
        shares = are_shares(scores, model->classes);
    }
    if (!description->scores)
        description->scores = shares ? SCORES_PROBABILITIES : SCORES_LOGITS;
    size_t long_axes = 0;
    for (size_t axis = 0; axis < model->output.rank; axis++)
        long_axes += model->output.sizes[axis] > 1;
    return (model->classes >= 2 && long_axes <= 1) ||
           FAIL(error, "its output '%s' is not a score for each of two or more classes",
                model->output.name);
}

size_t onnx_bind(OnnxModel *model, Description *description, GError **error)
{
    model->description = description;
    return bind_input(model, description, error) && check_normalisation(model, error) &&
                   bind_output(model, description->output, error) &&
                   try_out(model, description, error)
               ? model->classes
               : 0;
}

void onnx_run(const OnnxModel *model, const Image *image, float *logits)
{
    size_t count = 0;
    g_autofree float *scores = infer(model, image, &count, NULL);
    bool sound = scores && count == model->classes && floats_are_finite(scores, count);
    for (size_t i = 0; i < model->classes; i++)
        logits[i] = !sound ? NAN
                    : model->description->scores == SCORES_PROBABILITIES
                        ? logf(MAX(scores[i], FLT_MIN))
                        : scores[i];
}
