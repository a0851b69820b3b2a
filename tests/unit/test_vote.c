#include "tests/unit/unit.h"

#include "defense/vote.h"

START_TEST(the_majority_beats_a_more_confident_minority)
{
    const float probabilities[] = {0.0F, 1.0F, 0.55F, 0.45F, 0.6F, 0.4F};
    struct vote vote = vote_count(probabilities, 3, 2);
    ck_assert_uint_eq(vote.tally_count, 2);
    ck_assert_uint_eq(vote.tallies[0].index, 0);
    ck_assert_uint_eq(vote.tallies[0].count, 2);
    ck_assert_uint_eq(vote.chosen, 2);
}
END_TEST

START_TEST(a_tie_goes_to_the_larger_summed_probability)
{
    const float probabilities[] = {0.5F, 0.1F, 0.4F, 0.1F, 0.44F, 0.46F};
    struct vote vote = vote_count(probabilities, 2, 3);
    ck_assert_uint_eq(vote.tallies[0].index, 2);
    ck_assert_uint_eq(vote.tallies[1].index, 0);
    ck_assert_uint_eq(vote.chosen, 1);
}
END_TEST

START_TEST(softmax_survives_huge_logits)
{
    float probabilities[3];
    softmax((const float[]){5000, 5000, -5000}, 3, probabilities);
    ck_assert_float_eq(probabilities[0], 0.5F);
    ck_assert_float_eq(probabilities[2], 0);
}
END_TEST

void add_vote_tests(TCase *tests)
{
    tcase_add_test(tests, the_majority_beats_a_more_confident_minority);
    tcase_add_test(tests, a_tie_goes_to_the_larger_summed_probability);
    tcase_add_test(tests, softmax_survives_huge_logits);
}
