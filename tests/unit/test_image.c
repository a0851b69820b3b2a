#include "tests/unit/unit.h"

#include "model/image/decode.h"
#include "model/image/resize.h"

static Image *random_image(GRand *random)
{
    size_t width = pick(random, 1, 90);
    Image *image = image_new(width, pick(random, 1, 90));
    for (size_t i = 0; i < image_bytes(image); i++)
        image->pixels[i] = (uint8_t)g_rand_int(random);
    return image;
}

static void assert_same(const Image *a, const Image *b)
{
    ck_assert_uint_eq(a->width, b->width);
    ck_assert_uint_eq(a->height, b->height);
    ck_assert_mem_eq(a->pixels, b->pixels, image_bytes(a));
}

START_TEST(framing_a_turned_view_equals_framing_a_turned_copy)
{
    g_autoptr(GRand) random = seeded(_i);
    g_autoptr(Image) image = random_image(random);
    const struct framing framing = {20, 20, 23, 23, .keep_shape = true, .filter = FILTER_BICUBIC};
    struct view turned = view_turned(image_view(image), (unsigned)_i % TURN_COUNT);
    g_autoptr(Image) copy = image_from_view(turned);
    g_autoptr(Image) from_view = image_frame(turned, &framing);
    g_autoptr(Image) from_copy = image_frame(image_view(copy), &framing);
    assert_same(from_view, from_copy);
}
END_TEST

START_TEST(a_png_round_trips_and_any_prefix_of_it_is_truncated)
{
    g_autoptr(GRand) random = seeded(_i);
    g_autoptr(Image) image = random_image(random);
    g_autoptr(GBytes) png = png_encode(image, NULL);
    size_t size = 0;
    const uint8_t *bytes = g_bytes_get_data(png, &size);
    g_autoptr(Picture) whole =
        picture_decode(bytes, size, (struct pixel_limit){DEFAULT_MAX_PIXELS}, NULL);
    assert_same(image, whole->stored);

    /* The last four bytes are a constant, and nothing is lost without them. */
    const size_t lengths[] = {1 + (size_t)_i * 3, pick(random, 1, size - 5), size - 5 - (size_t)_i};
    for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
        g_autoptr(GError) error = NULL;
        g_autofree uint8_t *prefix = g_memdup2(bytes, lengths[i]);
        ck_assert_ptr_null(
            picture_decode(prefix, lengths[i], (struct pixel_limit){DEFAULT_MAX_PIXELS}, &error));
        ck_assert_str_eq(error_code_name(error), "image_truncated");
    }
}
END_TEST

void add_image_tests(TCase *tests)
{
    tcase_add_loop_test(tests, framing_a_turned_view_equals_framing_a_turned_copy, 0, 24);
    tcase_add_loop_test(tests, a_png_round_trips_and_any_prefix_of_it_is_truncated, 0, 20);
}
