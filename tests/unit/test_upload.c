#include "tests/unit/unit.h"

#include "daemon/upload.h"

#define FORM_TYPE "multipart/form-data; boundary=\"a b\"; charset=utf-8"

/* Random bytes that start like a JPEG. */
static GBytes *random_upload(GRand *random)
{
    size_t size = pick(random, 3, 400);
    g_assert(size >= 3);
    uint8_t *bytes = random_bytes(random, size);
    bytes[0] = bytes[2] = 0xff;
    bytes[1] = 0xd8;
    return g_bytes_new_take(bytes, size);
}

static GBytes *only_image(GBytes *body, const char *content_type)
{
    g_autoptr(Upload) upload = upload_new(1);
    return upload_read(upload, body, content_type, NULL)
               ? g_bytes_ref(upload_item(upload, 0)->bytes)
               : NULL;
}

static GBytes *as_form(GBytes *image)
{
    GString *form =
        g_string_new("preamble\r\n--a b\r\nContent-Disposition: form-data; name=note\r\n\r\nhi\r\n"
                     "--a b\r\nContent-Disposition: form-data; name=x; filename=y\r\n\r\n");
    g_string_append_len(form, g_bytes_get_data(image, NULL), (gssize)g_bytes_get_size(image));
    return g_string_free_to_bytes(g_string_append(form, "\r\n--a b--"));
}

START_TEST(base64_round_trips_in_every_spelling)
{
    g_autoptr(GRand) random = seeded(_i);
    g_autoptr(GBytes) image = random_upload(random);
    g_autofree char *text = g_base64_encode(g_bytes_get_data(image, NULL), g_bytes_get_size(image));
    if (_i & 1)
        g_strdelimit(g_strdelimit(text, "+", '-'), "/", '_');
    if (_i & 2)
        text[strcspn(text, "=")] = '\0';
    GString *json =
        g_string_new(_i & 4 ? "{\"image\": \"data:image/jpeg;base64," : "{\"image\":\"");
    for (size_t i = 0; text[i]; i++)
        g_string_append_printf(json, "%c%s", text[i], _i & 8 && i % 7 == 6 ? "\\r\\n" : "");
    g_autoptr(GBytes) body = g_string_free_to_bytes(g_string_append(json, "\"}\n"));
    g_autoptr(GBytes) extracted = only_image(body, NULL);
    ck_assert(extracted && g_bytes_equal(extracted, image));
}
END_TEST

START_TEST(a_form_round_trips_and_any_prefix_of_it_is_refused)
{
    g_autoptr(GRand) random = seeded(_i);
    g_autoptr(GBytes) image = random_upload(random);
    g_autoptr(GBytes) form = as_form(image);
    g_autoptr(GBytes) extracted = only_image(form, FORM_TYPE);
    ck_assert(extracted && g_bytes_equal(extracted, image));
    for (size_t size = 1; size < g_bytes_get_size(form); size++) {
        g_autoptr(GBytes) prefix = g_bytes_new(g_bytes_get_data(form, NULL), size);
        ck_assert_ptr_null(only_image(prefix, FORM_TYPE));
    }
}
END_TEST

void add_upload_tests(TCase *tests)
{
    tcase_add_loop_test(tests, base64_round_trips_in_every_spelling, 0, 64);
    tcase_add_loop_test(tests, a_form_round_trips_and_any_prefix_of_it_is_refused, 0, 4);
}
