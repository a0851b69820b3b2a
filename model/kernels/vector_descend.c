/* Beam search in a word tree, with one branch in each lane. Several patches go down together, so
 * that one's next nodes are fetched from memory while the others are scored. */
#include "model/kernels/vector.h"

#include "model/base/memory.h"

enum {
    NODE_VECTORS = TREE_BRANCHES / LANES,
    BATCH_PATCHES = 64,
    AHEAD = 4, /* patches, whose nodes are being fetched */
    CACHED_LEVELS = 3,
};

/* `width` is how many of the beam's nodes count, and is a constant wherever this is inlined. */
INLINE void find_keys(const struct word_tree *tree, const uint32_t *beam, size_t width,
                      const uint8_t *patch, uvec *keys)
{
    const uint32_t *nodes[TREE_BEAM];
    uvec sums[TREE_BEAM * NODE_VECTORS] = {0};
    UNROLLED_FOR (size_t n = 0; n < width; n++)
        nodes[n] = tree_node(tree, beam[n]);
    for (size_t row = 1; row < packed_word_size(tree->dimension); row++) {
        uint32_t quad = 0;
        memcpy(&quad, patch + 4 * (row - 1), sizeof quad);
        UNROLLED_FOR (size_t v = 0; v < width * NODE_VECTORS; v++)
            sums[v] = add_small_products(sums[v], quad + (uvec){0},
                                         uvec_load(nodes[v / NODE_VECTORS] + row * TREE_BRANCHES +
                                                   v % NODE_VECTORS * LANES));
    }
    UNROLLED_FOR (size_t v = 0; v < width * NODE_VECTORS; v++)
        keys[v] = (uvec_load(nodes[v / NODE_VECTORS] + v % NODE_VECTORS * LANES) -
                   sums[v] * (2 * TREE_KEY_UNIT)) |
                  (uint32_t)(v / NODE_VECTORS * TREE_BRANCHES);
}

/* In each lane, the three least keys that have been seen, in rising order. */
struct podium {
    ivec keys[TREE_BEAM];
};
_Static_assert(TREE_BEAM == 3, "the podium's merging is written out");

INLINE struct podium podium_of(const uvec *keys, size_t count)
{
    const ivec none = INT32_MAX + (ivec){0};
    struct podium podium = {{(ivec)keys[0], none, none}};
    UNROLLED_FOR (size_t v = 1; v < count; v++) {
        ivec key = (ivec)keys[v];
        UNROLLED_FOR (size_t place = 0; place < MIN(v + 1, TREE_BEAM); place++) {
            ivec loser = ivec_max(key, podium.keys[place]);
            podium.keys[place] = place == v ? key : ivec_min(key, podium.keys[place]);
            key = loser;
        }
    }
    return podium;
}

INLINE struct podium merge(struct podium first, struct podium second)
{
    const ivec *a = first.keys;
    const ivec *b = second.keys;
    return (struct podium){{
        ivec_min(a[0], b[0]),
        ivec_min(ivec_max(a[0], b[0]), ivec_min(a[1], b[1])),
        ivec_min(ivec_min(a[2], b[2]), ivec_min(ivec_max(a[0], b[1]), ivec_max(a[1], b[0]))),
    }};
}

/* Halves the lanes of each, and interleaves them. */
INLINE struct podium zip(struct podium a, struct podium b)
{
    struct podium low;
    struct podium high;
    UNROLLED_FOR (size_t place = 0; place < TREE_BEAM; place++) {
        low.keys[place] = (ivec)vec_zip_low((vec)a.keys[place], (vec)b.keys[place]);
        high.keys[place] = (ivec)vec_zip_high((vec)a.keys[place], (vec)b.keys[place]);
    }
    return merge(low, high);
}

/* Lane p of the result is the podium of all the lanes of four[p]. */
INLINE struct podium gather_four(const struct podium four[4])
{
    struct podium all = zip(zip(four[0], four[2]), zip(four[1], four[3]));
    UNROLLED_FOR (size_t half = LANES / 2; half >= 4; half /= 2) {
        struct podium upper;
        UNROLLED_FOR (size_t place = 0; place < TREE_BEAM; place++)
            upper.keys[place] = ivec_turn(all.keys[place], half);
        all = merge(all, upper);
    }
    return all;
}

/* Takes a batch of patches one level down. The last level's choice goes to beams[p][0]. */
INLINE void step_down(const struct word_tree *tree, size_t level, size_t width, bool is_last,
                      const uint8_t *patches, size_t count, uint32_t beams[][TREE_BEAM])
{
    const size_t places = is_last ? 1 : TREE_BEAM;
    struct podium podiums[BATCH_PATCHES];
    for (size_t p = 0; p < round_up(count, 4); p++) {
        uvec keys[TREE_BEAM * NODE_VECTORS];
        size_t own = MIN(p, count - 1);
        for (size_t n = 0; level >= CACHED_LEVELS && n < width && p + AHEAD < count; n++)
            UNROLLED_FOR (size_t row = 0; row < packed_word_size(tree->dimension); row++)
                __builtin_prefetch(tree_node(tree, beams[p + AHEAD][n]) + row * TREE_BRANCHES);
        find_keys(tree, beams[own], width, patches + own * round_up(tree->dimension, 4), keys);
        podiums[p] = podium_of(keys, width * NODE_VECTORS);
    }
    int32_t best[BATCH_PATCHES / 4][TREE_BEAM][4];
    for (size_t p = 0; p < count; p += 4) {
        struct podium four = gather_four(podiums + p);
        UNROLLED_FOR (size_t place = 0; place < places; place++)
            memcpy(best[p / 4][place], &four.keys[place], sizeof best[0][0]);
    }
    for (size_t p = 0; p < count; p++) {
        uint32_t parents[TREE_BEAM];
        memcpy(parents, beams[p], sizeof parents);
        UNROLLED_FOR (size_t place = 0; place < places; place++) {
            uint32_t key = (uint32_t)best[p / 4][place][p % 4];
            uint32_t parent = parents[key % TREE_KEY_UNIT / TREE_BRANCHES];
            beams[p][place] = is_last ? parent * TREE_BRANCHES + key % TREE_BRANCHES
                                      : tree_child(tree, parent, key % TREE_BRANCHES);
        }
    }
}

/* The tree is a copy, which the stores to winners then cannot change. */
INLINE void descend_all(const struct word_tree tree, const uint8_t *patches, size_t count,
                        uint32_t *winners)
{
    for (size_t first = 0; first < count; first += BATCH_PATCHES) {
        uint32_t beams[BATCH_PATCHES][TREE_BEAM] = {0};
        size_t taken = MIN(count - first, BATCH_PATCHES);
        const uint8_t *batch = patches + first * round_up(tree.dimension, 4);
        step_down(&tree, 0, 1, tree.levels == 1, batch, taken, beams);
        for (size_t level = 1; level + 1 < tree.levels; level++)
            step_down(&tree, level, TREE_BEAM, false, batch, taken, beams);
        if (tree.levels > 1)
            step_down(&tree, tree.levels - 1, TREE_BEAM, true, batch, taken, beams);
        for (size_t p = 0; p < taken; p++)
            winners[first + p] = beams[p][0];
    }
}

void OF_VARIANT(descend)(const struct word_tree *tree, const uint8_t *patches, size_t count,
                         uint32_t *winners)
{
    if (tree->dimension == 27) /* colour patches of 3x3, unrolled */
        descend_all(
            (struct word_tree){27, tree->levels, tree->node_count, tree->nodes, tree->links},
            patches, count, winners);
    else
        descend_all(*tree, patches, count, winners);
}
