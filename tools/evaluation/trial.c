#include "tools/evaluation/trial.h"

#include "model/base/random.h"

#include <omp.h>
#include <xxhash.h>

enum use {
    FOR_ANSWERS,
    FOR_GRADIENTS,
    FOR_SOURCE,
    USES,
};

struct bench {
    const Study *study;
    size_t threads;
    Workspace *(*workspaces)[USES];
};

Bench *bench_new(const Study *study)
{
    Bench *bench = g_new(Bench, 1);
    *bench = (Bench){study, (size_t)omp_get_max_threads()};
    bench->workspaces = g_malloc0_n(bench->threads, sizeof *bench->workspaces);
    return bench;
}

void bench_free(Bench *bench)
{
    if (!bench)
        return;
    for (size_t thread = 0; thread < bench->threads; thread++) {
        for (size_t use = 0; use < USES; use++) {
            Workspace *workspace = bench->workspaces[thread][use];
            if (workspace)
                g_rand_free(workspace->random);
            workspace_free(workspace);
        }
    }
    g_free(bench->workspaces);
    g_free(bench);
}

static Workspace *seeded_workspace(Bench *bench, enum use use, uint64_t seed)
{
    const Study *study = bench->study;
    Workspace **workspace = &bench->workspaces[omp_get_thread_num()][use];
    if (*workspace)
        g_rand_free((*workspace)->random);
    else
        *workspace =
            workspace_new(use == FOR_SOURCE ? &study->source : study->pipeline, use != FOR_ANSWERS);
    (*workspace)->random = random_new(seed);
    return *workspace;
}

struct forgery trial_forge(Bench *bench, const struct trial *trial, const Image *clean,
                           size_t label)
{
    const struct attack *attack = trial->attack;
    enum use use = FOR_ANSWERS;
    if (attack->knowledge == KNOWS_SOURCE)
        use = FOR_SOURCE;
    else if (attack_needs_gradients(attack))
        use = FOR_GRADIENTS;
    uint64_t seed = XXH3_64bits_withSeed(attack->name, strlen(attack->name),
                                         image_hash(clean, bench->study->seed));
    const struct target target = {seeded_workspace(bench, use, seed),
                                  attack_meets_defense(attack) ? trial->defense : &no_defense,
                                  label};
    return attack->forge(&target, clean, &trial->budget);
}

Workspace *bench_judge_workspace(Bench *bench, const Image *image)
{
    return seeded_workspace(bench, FOR_ANSWERS, image_hash(image, bench->study->seed));
}

struct outcome trial_judge(Bench *bench, const struct trial *trial, const Image *clean,
                           struct forgery forgery)
{
    g_autoptr(Verdict) verdict =
        verdict_judge(bench_judge_workspace(bench, forgery.image), trial->defense, forgery.image);
    return (struct outcome){verdict_class(verdict), image_distance(clean, forgery.image),
                            forgery.steps_to_break};
}

void trials_run(Bench *bench, const Image *clean, size_t label, struct outcome *outcomes)
{
    const Study *study = bench->study;
    struct forgery forgery = {0};
    for (size_t t = 0; t < study->trial_count; t++) {
        const struct trial *trial = &study->trials[t];
        if (trial->defense == study->pipeline->defenses || attack_meets_defense(trial->attack)) {
            g_free(forgery.image);
            forgery = trial_forge(bench, trial, clean, label);
        }
        outcomes[t] = trial_judge(bench, trial, clean, forgery);
    }
    g_free(forgery.image);
}
