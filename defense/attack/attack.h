/* The attacks, by name. All are untargeted, and all end on the 8-bit grid. docs/evaluation.md
 * describes each. */
#pragma once

#include "defense/attack/target.h"

enum {
    SMALL_IMAGE_SIDE = 64 /* up to here, the settings are those that papers use on CIFAR-10 */
};

/* What the attacker has. */
enum knowledge {
    KNOWS_NOTHING, /* no attack */
    KNOWS_SOURCE,  /* another classifier */
    KNOWS_CLASSIFIER,
    KNOWS_SCORES, /* the defended model's answers to its queries */
    KNOWS_EVERYTHING,
};

struct budget {
    size_t epsilon; /* in levels */
    size_t steps;   /* or queries, in each restart */
    size_t restarts;
    float step_size; /* in levels; 0 where it is not fixed */
};

struct forgery {
    Image *image;
    size_t
        steps_to_break; /* before the target was first fooled; the whole budget if it never was */
};

/* Random draws come from the target's workspace, which must have a generator. */
typedef struct forgery forger(const struct target *target, const Image *clean,
                              const struct budget *budget);

struct attack {
    const char *name;
    forger *forge;
    enum knowledge knowledge;
    enum pace {
        PACE_NONE,
        PACE_ONE_STEP,
        PACE_PGD,
        PACE_BPDA,
        PACE_CW,
        PACE_DDN,
        PACE_ADAPTIVE,
        PACE_QUERIES,
    } pace;
};

extern const struct attack attacks[]; /* ends with a NULL name; the first is `clean` */

/* The message for an unknown name lists the known ones. */
const struct attack *attack_find(const char *name, GError **error);

/* Whether its images are made against one defense, and not once for all. */
static inline bool attack_meets_defense(const struct attack *attack)
{
    return attack->knowledge >= KNOWS_SCORES;
}

/* Those of the classifier that is attacked. */
static inline bool attack_needs_gradients(const struct attack *attack)
{
    return attack->knowledge == KNOWS_CLASSIFIER || attack->knowledge == KNOWS_EVERYTHING;
}

/* False for those that take no epsilon: `clean`, and DDN, which seeks the least change. */
static inline bool attack_takes_epsilon(const struct attack *attack)
{
    return attack->pace != PACE_NONE && attack->pace != PACE_DDN;
}

/* The user's own limits. A 0 leaves the attack's default. */
struct effort {
    size_t steps, restarts, queries;
};

/* The defaults are the Hilbert paper's for small images, and the PR paper's for others. */
struct budget attack_budget(const struct attack *attack, size_t epsilon, size_t side,
                            const struct effort *effort);

const char *knowledge_in_words(enum knowledge knowledge);
