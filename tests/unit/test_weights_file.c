#include "tests/unit/unit.h"

#include "model/codebook/codebook.h"
#include "model/codebook/index.h"

#include <unistd.h>

static const struct codebook_shape shape = {"stem", .slices = 1, .depth = 3, .patch = 1,
                                            .codewords = 11};
static char *path;
static struct search_index written;

static void write_codebook(void)
{
    close(g_file_open_tmp(NULL, &path, NULL));
    g_autoptr(GRand) random = seeded(0);
    g_autofree float *words = random_floats(random, shape.codewords * 3, 0, 255);
    written = index_build(words, shape.codewords, 3, false);
    ck_assert(
        codebook_write(path, &shape, &written, &(struct origin){"test", .input_side = 32}, NULL));
}

static void remove_codebook(void)
{
    unlink(path);
    g_free(path);
    index_clear(&written);
}

static void assert_refused(const char *bytes, size_t size)
{
    ck_assert(
        g_file_set_contents_full(path, bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    g_autoptr(GError) error = NULL;
    ck_assert_ptr_null(codebook_open(path, &error));
    ck_assert(g_str_has_prefix(error->message, path));
}

START_TEST(an_open_codebook_lies_in_its_mapping_and_outlives_its_file)
{
    g_autoptr(Codebook) codebook = codebook_open(path, NULL);
    ck_assert_int_eq(truncate(path, 0), 0);
    size_t size = 0;
    const char *mapping = g_bytes_get_data(codebook->file->bytes, &size);
    const char *words = (const char *)codebook->slices[0].words;
    ck_assert(words > mapping && words < mapping + size);
    ck_assert_mem_eq(words, written.words, shape.codewords * 3 * sizeof(float));
}
END_TEST

START_TEST(a_changed_byte_or_another_length_is_refused)
{
    g_autoptr(GRand) random = seeded(0);
    g_autofree char *bytes = NULL;
    size_t size = 0;
    ck_assert(g_file_get_contents(path, &bytes, &size, NULL));
    for (size_t i = 0; i < size; i += i < 1200 || i + 1000 > size ? 1 : 997) {
        char was = bytes[i];
        bytes[i] = (char)(was ^ (1 << pick(random, 0, 7)));
        assert_refused(bytes, size);
        bytes[i] = was;
        assert_refused(bytes, i);
    }
    assert_refused(bytes, size + 1);
}
END_TEST

START_TEST(a_bad_index_is_refused_despite_a_good_checksum)
{
    struct search_index bad = written;
    static uint32_t seeds[GRID_ROWS * GRID_COLUMNS * SEED_LEAVES];
    seeds[G_N_ELEMENTS(seeds) - 1] = written.leaves;
    bad.seeds = seeds;
    ck_assert(codebook_write(path, &shape, &bad, &(struct origin){"test", .input_side = 32}, NULL));
    ck_assert_ptr_null(codebook_open(path, NULL));
}
END_TEST

START_TEST(a_tree_that_leads_outside_itself_is_refused)
{
    uint32_t node[2][TREE_BRANCHES] = {0};
    for (uint32_t branch = 0; branch < TREE_BRANCHES; branch++)
        node[0][branch] = branch;
    node[0][5] += _i == 3 ? TREE_BRANCHES : 0;
    const struct tree_link links[] = {{0, 1}, {1, 1}, {0, 0}, {0, 1}};
    const struct word_tree tree = {3, 1, 1, node[0], &links[_i], &(float){1}};
    ck_assert(codebook_write_trees(path, &shape, &tree, &(struct origin){"test", .input_side = 32},
                                   NULL));
    g_autoptr(Codebook) codebook = codebook_open(path, NULL);
    ck_assert_int_eq(codebook != NULL, _i == 0);
}
END_TEST

void add_weights_file_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, write_codebook, remove_codebook);
    tcase_add_test(tests, an_open_codebook_lies_in_its_mapping_and_outlives_its_file);
    tcase_add_test(tests, a_changed_byte_or_another_length_is_refused);
    tcase_add_test(tests, a_bad_index_is_refused_despite_a_good_checksum);
    tcase_add_loop_test(tests, a_tree_that_leads_outside_itself_is_refused, 0, 4);
}
