/* Exact nearest-codeword search, with one patch in each lane.
 *
 * 1. Sort the patches by place, and cut them into groups. A group's patches need nearly the same
 *    codewords, so few lanes are wasted, and each codeword that is loaded serves several vectors.
 * 2. Search the few leaves that the grid names for a group's place. That gives it a radius.
 * 3. List the leaves within part of the radius, and search them. That shrinks it.
 * 4. Do the same for all that is left within it.
 *
 * On photos this looks at about a twentieth of the codewords. A closer choice saves less than its
 * unpredictable branches cost. Each step runs over several groups in turn, so that the processor
 * has other work while one waits for a result. */
#include "model/kernels/vector.h"

#include "model/base/memory.h"

enum {
    GROUP_VECTORS = 2,
    GROUP_PATCHES = GROUP_VECTORS * LANES,
    BATCH_GROUPS = 4,
    WORDS_AT_ONCE = 4,
    GRID_CELLS = GRID_ROWS * GRID_COLUMNS,
};

/* The search for one vector of patches. A score is the bits of a squared distance or, for packed
 * words, LEAF_WORDS times that distance less the patch's norm. */
struct query {
    vec *values; /* [dimension], then turned into the operands of a score */
    vec along, off, norm;
    ivec score, winner;
};

struct group {
    struct query queries[GROUP_VECTORS];
    float edges[BOX_EDGES]; /* of the box around its places */
    uint16_t *listed;       /* a bit for each leaf that has been on the list */
    uint32_t *leaves;       /* the list: what to search next, in rising order */
    size_t leaf_count;
};

/* The shape of a search, as constants where it is the usual one. */
struct form {
    size_t dimension, run_length;
    bool packed;
};

INLINE void gather_patches(const struct patch_set *patches, struct form form,
                           const uint32_t origins[LANES], vec *values)
{
    for (size_t run = 0; run * form.run_length < form.dimension; run++) {
        for (size_t i = 0; i < form.run_length; i += 4) {
            vec columns[4];
            vec_load_across(patches->source + patches->runs[run] + i, origins, columns);
            UNROLLED_FOR (size_t v = 0; v < 4; v++)
                if (i + v < form.run_length)
                    values[run * form.run_length + i + v] = columns[v];
        }
    }
}

INLINE void find_place(const struct search_index *index, struct form form, struct query *query)
{
    vec along = {0};
    vec norm = {0};
    UNROLLED_FOR (size_t d = 0; d < form.dimension; d++) {
        along += query->values[d] * index->axis[d];
        norm += query->values[d] * query->values[d];
    }
    vec off_squared = {0}; /* norm - along^2 would cancel */
    UNROLLED_FOR (size_t d = 0; d < form.dimension; d++) {
        vec rest = query->values[d] - along * index->axis[d];
        off_squared += rest * rest;
    }
    query->along = along;
    query->off = vec_sqrt(off_squared);
    query->norm = norm;
}

INLINE ivec find_cells(const struct search_grid *grid, const struct query *query)
{
    vec column = vec_clamp((query->along - grid->first_along) * grid->columns_per_along, 0,
                           GRID_COLUMNS - 1);
    vec row = vec_clamp(vec_sqrt(query->off) * grid->rows_per_root_off, 0, GRID_ROWS - 1);
    return __builtin_convertvector(row, ivec) * GRID_COLUMNS +
           __builtin_convertvector(column, ivec);
}

/* Each patch's key is its position on a path that snakes through the grid. With few patches, rows
 * merge, or a group would stretch along a whole row. `keys` has room for a whole last vector. */
INLINE void find_keys(const struct search_index *index, const struct patch_set *patches,
                      struct form form, struct query *query, uint16_t *keys)
{
    typedef uint16_t short_vec __attribute__((vector_size(LANES * sizeof(uint16_t))));
    int merging = patches->count > 32768  ? 0
                  : patches->count > 8192 ? 1
                  : patches->count > 2048 ? 2
                                          : 3;
    for (size_t first = 0; first < patches->count; first += LANES) {
        const uint32_t *origins = patches->origins + first;
        if (first + LANES <= patches->count && origins[LANES - 1] - origins[0] == LANES - 1) {
            UNROLLED_FOR (size_t run = 0; run * form.run_length < form.dimension; run++)
                for (size_t i = 0; i < form.run_length; i++)
                    query->values[run * form.run_length + i] =
                        vec_load(patches->source + origins[0] + patches->runs[run] + i);
        } else {
            uint32_t padded[LANES];
            for (size_t lane = 0; lane < LANES; lane++)
                padded[lane] = origins[MIN(lane, patches->count - first - 1)];
            gather_patches(patches, form, padded, query->values);
        }
        find_place(index, form, query);
        uvec cells = (uvec)find_cells(index->grid, query);
        uvec row = (cells / GRID_COLUMNS) >> merging;
        short_vec key = __builtin_convertvector(
            row * GRID_COLUMNS + (cells ^ -(row & 1)) % GRID_COLUMNS, short_vec);
        memcpy(keys + first, &key, sizeof key);
    }
}

/* A counting sort. The last patch is repeated to fill the last group. */
static uint32_t *sort_by_key(const uint16_t *keys, size_t count)
{
    uint32_t starts[GRID_CELLS + 1] = {0};
    for (size_t p = 0; p < count; p++)
        starts[keys[p] + 1]++;
    for (size_t key = 1; key < GRID_CELLS; key++)
        starts[key] += starts[key - 1];
    uint32_t *order = aligned_new(round_up(count, GROUP_PATCHES) * sizeof *order);
    for (size_t p = 0; p < count; p++)
        order[starts[keys[p]]++] = (uint32_t)p;
    for (size_t p = count; p % GROUP_PATCHES != 0; p++)
        order[p] = order[count - 1];
    return order;
}

/* Values d and d + 2 of each four are multiplied as a pair of 16-bit halves. */
INLINE size_t first_of_pair(size_t pair)
{
    return pair / 2 * 4 + pair % 2;
}

INLINE size_t pair_count(struct form form)
{
    return form.dimension / 4 * 2 + MIN(form.dimension % 4, 2);
}

/* Turns a patch into what a word's values are multiplied by. kernels.h has the packed form. */
INLINE void make_operands(struct form form, vec *values)
{
    if (!form.packed) {
        for (size_t d = 0; d < form.dimension; d++)
            values[d] *= -2;
        return;
    }
    UNROLLED_FOR (size_t pair = 0; pair < pair_count(form); pair++) {
        uvec both = {0};
        UNROLLED_FOR (size_t half = 0; half < 2; half++) {
            size_t d = first_of_pair(pair) + 2 * half;
            if (d < form.dimension)
                both |= ((uvec) __builtin_convertvector(
                             (PACKED_CENTRE - values[d]) * (2 * LEAF_WORDS), ivec) &
                         UINT16_MAX)
                        << 16 * half;
        }
        values[pair] = (vec)both;
    }
}

/* keys[w][q] gets the keys of WORDS_AT_ONCE words, from `first` on, for vector q of a group. A key
 * is a score with the word's position in its leaf as its lowest bits. */
INLINE void score_packed_words(const struct search_index *index, struct form form, size_t first,
                               const struct group *group, uvec keys[][GROUP_VECTORS])
{
    typedef uint16_t byte_pairs __attribute__((vector_size(sizeof(vec))));
    const size_t size = packed_word_size(form.dimension);
    const uint32_t *words = index->packed + first * size;
    UNROLLED_FOR (size_t w = 0; w < WORDS_AT_ONCE; w++) {
        UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++)
            keys[w][q] = words[w * size] + (uvec){0};
        UNROLLED_FOR (size_t pair = 0; pair < pair_count(form); pair++) {
            byte_pairs values = (byte_pairs)(words[w * size + 1 + pair / 2] + (uvec){0});
            if (first_of_pair(pair) + 1 < form.dimension || pair % 2)
                values = pair % 2 ? values >> 8 : values & UINT8_MAX;
            UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++)
                keys[w][q] = add_half_products(keys[w][q], (uvec)values,
                                               (uvec)group->queries[q].values[pair]);
        }
    }
}

/* The bits of squared distances are in the same order as they are. Only rounding makes one
 * negative, and then it is the least, or as good as the least. */
INLINE void score_float_words(const struct search_index *index, struct form form, size_t first,
                              size_t position, const struct group *group,
                              uvec keys[][GROUP_VECTORS])
{
    const float *words = index->words + first * form.dimension;
    vec sums[WORDS_AT_ONCE][GROUP_VECTORS];
    UNROLLED_FOR (size_t w = 0; w < WORDS_AT_ONCE; w++)
        UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++)
            sums[w][q] = group->queries[q].norm + index->norms[first + w];
    UNROLLED_FOR (size_t d = 0; d < form.dimension; d++)
        UNROLLED_FOR (size_t w = 0; w < WORDS_AT_ONCE; w++)
            UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++)
                sums[w][q] += group->queries[q].values[d] * words[w * form.dimension + d];
    UNROLLED_FOR (size_t w = 0; w < WORDS_AT_ONCE; w++)
        UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++)
            keys[w][q] = ((uvec)sums[w][q] & -(uint32_t)LEAF_WORDS) | (uint32_t)(position + w);
}

INLINE void find_least_keys(const struct search_index *index, struct form form, size_t leaf,
                            const struct group *group, ivec least[GROUP_VECTORS])
{
    UNROLLED_FOR (size_t first = 0; first < LEAF_WORDS; first += WORDS_AT_ONCE) {
        uvec keys[WORDS_AT_ONCE][GROUP_VECTORS];
        if (form.packed)
            score_packed_words(index, form, leaf * LEAF_WORDS + first, group, keys);
        else
            score_float_words(index, form, leaf * LEAF_WORDS + first, first, group, keys);
        UNROLLED_FOR (size_t w = 0; w < WORDS_AT_ONCE; w++)
            UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++)
                least[q] = first + w == 0 ? (ivec)keys[w][q] : ivec_min(least[q], (ivec)keys[w][q]);
    }
}

/* Within one list, a tie goes to the leaf that is there first. */
INLINE void search_leaves(const struct search_index *index, struct form form, struct group *group)
{
    const uint32_t *leaves = group->leaves;
    ivec scores[GROUP_VECTORS];
    ivec winners[GROUP_VECTORS] = {0};
    UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++)
        scores[q] = INT32_MAX + (ivec){0};
    for (size_t i = 0; i < group->leaf_count; i++) {
        ivec keys[GROUP_VECTORS];
        find_least_keys(index, form, leaves[i], group, keys);
        UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++) {
            ivec score = keys[q] & -LEAF_WORDS;
            ivec word = (keys[q] & (LEAF_WORDS - 1)) | (int32_t)(leaves[i] * LEAF_WORDS);
            winners[q] = ivec_where(score < scores[q], word, winners[q]);
            scores[q] = ivec_min(score, scores[q]);
        }
    }
    UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++) {
        struct query *query = &group->queries[q];
        ivec wins = (scores[q] < query->score) |
                    ((scores[q] == query->score) & (winners[q] < query->winner));
        query->winner = ivec_where(wins, winners[q], query->winner);
        query->score = ivec_min(scores[q], query->score);
    }
}

/* The square of each patch's distance to its winner so far, padded beyond any rounding. */
INLINE vec squared_radii(const struct query *query, struct form form)
{
    vec distance = form.packed
                       ? __builtin_convertvector(query->score, vec) / LEAF_WORDS + query->norm
                       : (vec)query->score;
    return (distance + query->norm * 4e-6F) * (1 + 1e-4F);
}

INLINE float widest_squared_radius(const struct group *group, struct form form)
{
    vec widest = {0};
    UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++)
        widest = vec_max(squared_radii(&group->queries[q], form), widest);
    return vec_largest(widest);
}

/* Takes off the list the leaves that are within no patch's own radius. */
INLINE void thin_list(const struct search_index *index, struct form form, struct group *group)
{
    vec limits[GROUP_VECTORS];
    UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++)
        limits[q] = squared_radii(&group->queries[q], form);
    size_t kept = 0;
    for (size_t i = 0; i < group->leaf_count; i++) {
        uint32_t leaf = group->leaves[kept] = group->leaves[i];
        const float *box = index->leaf_boxes + box_offset(leaf, 0);
        unsigned near = 0;
        UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++) {
            const struct query *query = &group->queries[q];
            vec along = query->along - vec_clamp(query->along, box[box_offset(0, ALONG_LOW)],
                                                 box[box_offset(0, ALONG_HIGH)]);
            vec off = query->off - vec_clamp(query->off, box[box_offset(0, OFF_LOW)],
                                             box[box_offset(0, OFF_HIGH)]);
            near |= vec_lanes_at_most(along * along + off * off, limits[q]);
        }
        kept += near != 0;
    }
    group->leaf_count = kept;
}

/* Bit i says whether box i of boxes[BOX_EDGES][WIDEST_VECTOR] is near the group, up to `count`. */
INLINE unsigned near_boxes(const float *boxes, size_t count, const struct group *group,
                           float squared_limit)
{
    unsigned bits = 0;
    UNROLLED_FOR (size_t first = 0; first < WIDEST_VECTOR; first += LANES) {
        vec bound = {0};
        UNROLLED_FOR (size_t low = 0; low < BOX_EDGES; low += 2) {
            vec above = vec_load(boxes + low * WIDEST_VECTOR + first) - group->edges[low + 1];
            vec below = group->edges[low] - vec_load(boxes + (low + 1) * WIDEST_VECTOR + first);
            vec gap = vec_max(vec_max(above, below), vec_all(0));
            bound += gap * gap;
        }
        bits |= vec_lanes_at_most(bound, vec_all(squared_limit)) << first;
    }
    return bits & ((1U << MIN(count, WIDEST_VECTOR)) - 1);
}

INLINE void list_leaves(const struct search_index *index, float squared_limit, struct group *group,
                        uint32_t *blocks)
{
    size_t block_count = 0;
    for (size_t first = 0; first < index->blocks; first += WIDEST_VECTOR) {
        const float *boxes = index->block_boxes + first * BOX_EDGES;
        block_count += list_bits(blocks + block_count, first,
                                 near_boxes(boxes, index->blocks - first, group, squared_limit));
    }
    size_t count = 0;
    for (size_t b = 0; b < block_count; b++) {
        size_t first = (size_t)blocks[b] * BLOCK_LEAVES;
        unsigned near = near_boxes(index->leaf_boxes + first * BOX_EDGES, index->leaves - first,
                                   group, squared_limit);
        count += list_bits(group->leaves + count, first, near & ~group->listed[blocks[b]]);
        group->listed[blocks[b]] |= near;
    }
    group->leaf_count = count;
}

INLINE void list_seeds(const struct search_index *index, struct group *group)
{
    size_t middle_cell = (size_t)find_cells(index->grid, &group->queries[GROUP_VECTORS / 2])[0];
    memset(group->listed, 0, index->blocks * sizeof *group->listed);
    UNROLLED_FOR (size_t s = 0; s < SEED_LEAVES; s++) {
        uint32_t leaf = group->leaves[s] = index->seeds[middle_cell * SEED_LEAVES + s];
        group->listed[leaf / BLOCK_LEAVES] |= 1U << leaf % BLOCK_LEAVES;
    }
    group->leaf_count = SEED_LEAVES;
}

INLINE void begin_group(const struct search_index *index, const struct patch_set *patches,
                        struct form form, const uint32_t members[GROUP_PATCHES],
                        struct group *group)
{
    vec most[BOX_EDGES] = {0}; /* low edges are negated */
    UNROLLED_FOR (size_t q = 0; q < GROUP_VECTORS; q++) {
        struct query *query = &group->queries[q];
        uint32_t origins[LANES];
        for (size_t lane = 0; lane < LANES; lane++)
            origins[lane] = patches->origins[members[q * LANES + lane]];
        gather_patches(patches, form, origins, query->values);
        find_place(index, form, query);
        make_operands(form, query->values);
        query->score = INT32_MAX + (ivec){0};
        query->winner = (ivec){0};
        const vec own[BOX_EDGES] = {-query->along, query->along, -query->off, query->off};
        UNROLLED_FOR (size_t edge = 0; edge < BOX_EDGES; edge++)
            most[edge] = vec_max(own[edge], q == 0 ? own[edge] : most[edge]);
    }
    UNROLLED_FOR (size_t edge = 0; edge < BOX_EDGES; edge++)
        group->edges[edge] = edge % 2 ? vec_largest(most[edge]) : -vec_largest(most[edge]);
    list_seeds(index, group);
}

INLINE void search_groups(const struct search_index *index, struct form form, struct group *groups,
                          size_t count, uint32_t *scratch)
{
    static const float shares[] = {0.18F, 1}; /* of the squared radius */
    for (size_t round = 0; round <= G_N_ELEMENTS(shares); round++) {
        for (size_t g = 0; round > 0 && g < count; g++)
            list_leaves(index, shares[round - 1] * widest_squared_radius(&groups[g], form),
                        &groups[g], scratch);
        for (size_t g = 0; round == G_N_ELEMENTS(shares) && g < count; g++)
            thin_list(index, form, &groups[g]);
        for (size_t g = 0; g < count; g++)
            search_leaves(index, form, &groups[g]);
    }
}

INLINE void search(const struct search_index *index, const struct patch_set *patches,
                   struct form form, uint32_t *winners)
{
    size_t list_room = (index->blocks + 1) * BLOCK_LEAVES;
    g_autofree vec *values =
        aligned_new(form.dimension * BATCH_GROUPS * GROUP_VECTORS * sizeof(vec));
    g_autofree uint32_t *lists = aligned_new((BATCH_GROUPS + 1) * list_room * sizeof *lists);
    g_autofree uint16_t *listed = g_new(uint16_t, BATCH_GROUPS * index->blocks);
    struct group groups[BATCH_GROUPS];
    for (size_t g = 0; g < BATCH_GROUPS; g++) {
        groups[g].listed = listed + g * index->blocks;
        groups[g].leaves = lists + (g + 1) * list_room;
        for (size_t q = 0; q < GROUP_VECTORS; q++)
            groups[g].queries[q].values = values + (g * GROUP_VECTORS + q) * form.dimension;
    }

    g_autofree uint16_t *keys = aligned_new(round_up(patches->count, LANES) * sizeof *keys);
    find_keys(index, patches, form, &(struct query){.values = values}, keys);
    g_autofree uint32_t *order = sort_by_key(keys, patches->count);

    for (size_t first = 0; first < patches->count; first += (size_t)BATCH_GROUPS * GROUP_PATCHES) {
        const uint32_t *members = order + first;
        size_t count = MIN(divide_up(patches->count - first, GROUP_PATCHES), BATCH_GROUPS);
        for (size_t g = 0; g < count; g++)
            begin_group(index, patches, form, members + g * GROUP_PATCHES, &groups[g]);
        search_groups(index, form, groups, count, lists);
        for (size_t g = 0; g < count; g++) {
            for (size_t q = 0; q < GROUP_VECTORS; q++)
                UNROLLED_FOR (size_t lane = 0; lane < LANES; lane++)
                    winners[*members++] = (uint32_t)groups[g].queries[q].winner[lane];
        }
    }
}

void OF_VARIANT(nearest)(const struct search_index *index, const struct patch_set *patches,
                         uint32_t *winners)
{
    if (index->packed && index->dimension == 9 && patches->run_length == 3)
        search(index, patches, (struct form){9, 3, true}, winners);
    else if (!index->packed && index->dimension == 4 && patches->run_length == 1)
        search(index, patches, (struct form){4, 1, false}, winners);
    else
        search(index, patches, (struct form){index->dimension, patches->run_length, index->packed},
               winners);
}
