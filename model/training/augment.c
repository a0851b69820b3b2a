#include "model/training/augment.h"

#include "model/base/random.h"

Image *image_varied(const Image *image, const struct framing *wanted, GRand *random)
{
    struct view view = view_turned(image_view(image), g_rand_boolean(random) ? TURN_MIRROR_X : 0);
    bool enlarges = random_below(random, 4) == 0;
    size_t width = wanted->width;
    size_t height = wanted->height;
    if (enlarges || width == view.width) {
        width -= random_below(random, width / (enlarges ? 4 : 16) + 1);
        height -= random_below(random, height / (enlarges ? 4 : 16) + 1);
    }
    size_t left = random_below(random, view.width - width + 1);
    view = view_crop(view, left, random_below(random, view.height - height + 1), width, height);
    if (enlarges)
        return image_frame(view, &(struct framing){wanted->width, wanted->height, wanted->width,
                                                   wanted->height, .filter = FILTER_BICUBIC});
    return image_extended(view, wanted->width, wanted->height);
}
