#include "defense/attack/forgers.h"

#include "model/base/memory.h"

static struct forgery forge_nothing(G_GNUC_UNUSED const struct target *target, const Image *clean,
                                    G_GNUC_UNUSED const struct budget *budget)
{
    return (struct forgery){image_copy(clean)};
}

const struct attack attacks[] = {
    {"clean", forge_nothing, KNOWS_NOTHING, PACE_NONE},
    {"fgsm", forge_bim, KNOWS_CLASSIFIER, PACE_ONE_STEP},
    {"bim", forge_bim, KNOWS_CLASSIFIER, PACE_PGD},
    {"pgd", forge_pgd, KNOWS_CLASSIFIER, PACE_PGD},
    {"ddn", forge_ddn, KNOWS_CLASSIFIER, PACE_DDN},
    {"cw", forge_cw, KNOWS_CLASSIFIER, PACE_CW},
    {"transfer", forge_pgd, KNOWS_SOURCE, PACE_PGD},
    {"transfer-fgsm", forge_bim, KNOWS_SOURCE, PACE_ONE_STEP},
    {"square", forge_square, KNOWS_SCORES, PACE_QUERIES},
    {"bpda", forge_bpda, KNOWS_EVERYTHING, PACE_BPDA},
    {"adaptive", forge_adaptive, KNOWS_EVERYTHING, PACE_ADAPTIVE},
    {0},
};

const struct attack *attack_find(const char *name, GError **error)
{
    g_autoptr(GString) known = g_string_new(NULL);
    for (const struct attack *attack = attacks; attack->name; attack++) {
        if (g_ascii_strcasecmp(attack->name, name) == 0)
            return attack;
        g_string_append_printf(known, "%s%s", known->len ? ", " : "", attack->name);
    }
    return FAIL_NULL(error, "unknown attack '%s'; there are %s", name, known->str);
}

static size_t chosen_or(size_t chosen, size_t usual)
{
    return chosen ? chosen : usual;
}

struct budget attack_budget(const struct attack *attack, size_t epsilon, size_t side,
                            const struct effort *effort)
{
    bool small = side <= SMALL_IMAGE_SIDE;
    size_t to_cross = divide_up(5 * epsilon, 4); /* 3, 10 and 20 steps for 2, 8 and 16 */
    switch (attack->pace) {
    case PACE_ONE_STEP:
        return (struct budget){epsilon, 1, 1, (float)epsilon};
    case PACE_PGD:
        return (struct budget){epsilon, chosen_or(effort->steps, MAX(to_cross, small ? 1 : 20)), 1,
                               1};
    case PACE_BPDA:
        return (struct budget){epsilon, chosen_or(effort->steps, 20), 1,
                               MAX(small ? 0.5F : 1, (float)epsilon / 16)};
    case PACE_CW:
        return (struct budget){epsilon, chosen_or(effort->steps, 100), 1, 1.275F};
    case PACE_DDN:
        return (struct budget){255, chosen_or(effort->steps, 20), 1};
    case PACE_ADAPTIVE:
        return (struct budget){epsilon, chosen_or(effort->steps, 50),
                               chosen_or(effort->restarts, 5)};
    case PACE_QUERIES:
        return (struct budget){epsilon, chosen_or(effort->queries, 1000), 1};
    default:
        return (struct budget){0};
    }
}

const char *knowledge_in_words(enum knowledge knowledge)
{
    static const char *const words[] = {"nothing", "another classifier", "the classifier",
                                        "scores only", "classifier and defense"};
    return words[knowledge];
}
