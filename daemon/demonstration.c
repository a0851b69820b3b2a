#include "daemon/demonstration.h"

#include "defense/attack/attack.h"
#include "model/base/random.h"

Image *demonstrate_attack(const struct served_model *model, const Verdict *undefended,
                          size_t epsilon)
{
    const Image *clean = undefended->input;
    g_autoptr(Classifier) classifier = classifier_open(model->source, NULL);
    if (!classifier ||
        !g_str_equal(classifier->fingerprint, model->pipeline->classifier->fingerprint) ||
        classifier->description->framing.width != clean->width ||
        classifier->description->framing.height != clean->height)
        return NULL;
    classifier_add_gradients(classifier);
    classifier_drop_graph(classifier);
    const Pipeline bare = {.classifier = classifier};
    g_autoptr(Workspace) workspace = workspace_new(&bare, true);
    g_autoptr(GRand) random = random_new(image_hash(clean, 0));
    workspace->random = random;
    const struct attack *pgd = attack_find("pgd", NULL);
    struct budget budget =
        attack_budget(pgd, epsilon, classifier_input_side(classifier), &(struct effort){0});
    return pgd
        ->forge(&(struct target){workspace, &no_defense, verdict_class(undefended)}, clean, &budget)
        .image;
}
