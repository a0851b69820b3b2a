#include "model/pixelcnn/encoder.h"

#include "model/pixelcnn/context.h"
#include "model/pixelcnn/encoder_plan.h"

/* An attack is faint beside the picture, so the encoder also gets the fine detail, enlarged. */
#define LEVELS_PER_UNIT 64.0F
#define DETAIL_LEVELS_PER_UNIT 8.0F

Encoder *encoder_new(const PixelCnn *net, size_t width, size_t height, enum precision precision,
                     bool gradients)
{
    Encoder *encoder = g_new0(Encoder, 1);
    encoder->graph = encoder_graph(net, width, height);
    encoder->network = network_compile(encoder->graph, precision);
    if (gradients)
        encoder->reverse = reverse_compile(encoder->network, encoder->graph);
    return encoder;
}

void encoder_free(Encoder *encoder)
{
    if (!encoder)
        return;
    reverse_free(encoder->reverse);
    network_free(encoder->network);
    graph_free(encoder->graph);
    g_free(encoder);
}

void encoder_reload(Encoder *encoder, const PixelCnn *net)
{
    struct shape shape = graph_node(encoder->graph, 0)->shape;
    graph_free(encoder->graph);
    encoder->graph = encoder_graph(net, shape.width, shape.height);
#pragma omp parallel sections
    {
#pragma omp section
        network_reload(encoder->network, encoder->graph);
#pragma omp section
        reverse_reload(encoder->reverse, encoder->graph);
    }
}

/* Where the four pixels beside (x, y) start. Past the border, the edge repeats. */
static inline void find_neighbours(const Image *image, size_t x, size_t y, size_t neighbours[4])
{
    size_t line = 3 * image->width;
    size_t at = y * line + 3 * x;
    neighbours[0] = x > 0 ? at - 3 : at;
    neighbours[1] = x + 1 < image->width ? at + 3 : at;
    neighbours[2] = y > 0 ? at - line : at;
    neighbours[3] = y + 1 < image->height ? at + line : at;
}

const float *encoder_run(NetworkSession *session, const Image *image)
{
    float *input = network_input(session);
    const uint8_t *levels = image->pixels;
    for (size_t y = 0, at = 0; y < image->height; y++) {
        for (size_t x = 0; x < image->width; x++, at += 3, input += ENCODER_INPUTS) {
            size_t beside[4];
            find_neighbours(image, x, y, beside);
            for (size_t c = 0; c < 3; c++) {
                int around = levels[beside[0] + c] + levels[beside[1] + c] + levels[beside[2] + c] +
                             levels[beside[3] + c];
                input[c] = (float)(levels[at + c] - 128) / LEVELS_PER_UNIT;
                input[3 + c] = (float)(4 * levels[at + c] - around) / (4 * DETAIL_LEVELS_PER_UNIT);
            }
        }
    }
    return network_run(session, NULL, 0);
}

void encoder_backward(Tape *tape, const Image *image, const float *d_guide, float *gradient,
                      const struct watch *watch)
{
    const float *d_input = tape_backward(tape, d_guide, watch);
    for (size_t y = 0, at = 0; gradient && y < image->height; y++) {
        for (size_t x = 0; x < image->width; x++, at += 3, d_input += ENCODER_INPUTS) {
            size_t beside[4];
            find_neighbours(image, x, y, beside);
            for (size_t c = 0; c < 3; c++) {
                float d_detail = d_input[3 + c] / DETAIL_LEVELS_PER_UNIT;
                gradient[at + c] += d_input[c] / LEVELS_PER_UNIT + d_detail;
                for (size_t n = 0; n < 4; n++)
                    gradient[beside[n] + c] -= d_detail / 4;
            }
        }
    }
}

Image *guide_follow(const float *guide, const Image *image, int epsilon)
{
    Image *result = image_new(image->width, image->height);
    for (size_t i = 0; i < image_bytes(image); i++) {
        float change = GUIDE_LEVELS_PER_UNIT * guide[i / 3 * GUIDE_CHANNELS + i % 3];
        result->pixels[i] = level_moved(image->pixels[i], change, (float)epsilon);
    }
    return result;
}

void guide_follow_backward(const Image *image, const Image *result, int epsilon,
                           const float *d_result, float *d_guide, float *gradient)
{
    for (size_t i = 0; i < image_bytes(image); i++) {
        enum hold hold = level_hold(image->pixels[i], result->pixels[i], epsilon);
        gradient[i] += hold == HELD_AT_END ? 0 : d_result[i];
        d_guide[i / 3 * GUIDE_CHANNELS + i % 3] +=
            hold == HELD_BY_NOTHING ? GUIDE_LEVELS_PER_UNIT * d_result[i] : 0;
    }
}
