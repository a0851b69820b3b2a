/* The Square attack (Andriushchenko and others): a random search that moves one square at a time to
 * a corner of the allowed range, and keeps the move if the reported scores got worse. */
#include "defense/attack/forgers.h"

#include "model/base/random.h"

#include <math.h>
#include <string.h>

struct patch {
    size_t left, top, width, height;
};

/* Each channel goes up or down by epsilon, by its bit of `signs`. Returns whether anything moved.
 */
static bool paint(Image *image, const Image *clean, struct patch patch, int epsilon, size_t signs)
{
    bool moved = false;
    for (size_t y = patch.top; y < patch.top + patch.height; y++) {
        size_t first = (y * image->width + patch.left) * 3;
        for (size_t i = first; i < first + patch.width * 3; i++) {
            int level = clean->pixels[i] + (signs >> i % 3 & 1 ? epsilon : -epsilon);
            level = CLAMP(level, 0, 255);
            moved |= image->pixels[i] != level;
            image->pixels[i] = (uint8_t)level;
        }
    }
    return moved;
}

/* The share of the image halves at each of the paper's marks, which are for 10,000 queries. */
static size_t square_side(const Image *image, size_t query, size_t queries)
{
    static const size_t marks[] = {10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000};
    double share = MAX(image->width, image->height) <= SMALL_IMAGE_SIDE ? 0.8 : 0.05;
    for (size_t i = 0; i < G_N_ELEMENTS(marks) && query * 10000 / queries > marks[i]; i++)
        share /= 2;
    size_t side = (size_t)lround(sqrt(share * (double)(image->width * image->height)));
    return CLAMP(side, 1, MIN(image->width, image->height));
}

struct forgery forge_square(const struct target *target, const Image *clean,
                            const struct budget *budget)
{
    enum {
        CORNERS = 8
    };
    GRand *random = target->workspace->random;
    int epsilon = (int)budget->epsilon;
    struct forgery forgery = forgery_start(budget);
    g_autoptr(Image) trial = image_copy(clean);
    for (size_t x = 0; x < clean->width; x++) /* stripes */
        paint(trial, clean, (struct patch){x, 0, 1, clean->height}, epsilon,
              random_below(random, CORNERS));

    float worst = -INFINITY;
    for (size_t query = 1; query <= budget->steps; query++) {
        struct reading reading = target_query(target, trial);
        forgery_note(&forgery, reading, query);
        if (reading.broken || reading.margin > worst || !forgery.image) {
            worst = reading.margin;
            forgery_keep(&forgery, trial);
        }
        if (reading.broken)
            break;
        memcpy(trial->pixels, forgery.image->pixels, image_bytes(clean));
        size_t side = square_side(clean, query - 1, budget->steps);
        struct patch patch = {.width = side, .height = side};
        patch.left = random_below(random, clean->width - side + 1);
        patch.top = random_below(random, clean->height - side + 1);
        size_t signs = random_below(random, CORNERS);
        if (!paint(trial, clean, patch, epsilon, signs)) /* that would waste a query */
            paint(trial, clean, patch, epsilon, signs ^ (1 + random_below(random, CORNERS - 1)));
    }
    return forgery;
}
