/* From what people call a class to its index. */
#pragma once

#include "model/classifier/classifier.h"

typedef struct class_names ClassNames;

/* The classifier must outlive the result. */
ClassNames *class_names_new(const Classifier *classifier);
void class_names_free(ClassNames *names);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ClassNames, class_names_free)

/* Writes a class for each of `texts`, which come from one column or one set of folders. A text is
 * a label, one of its synonyms between commas, an ImageNet synset id, or an index from 0. Case does
 * not matter, and '_' is a space. Numbers are labels only if all of them are. */
bool class_names_resolve(const ClassNames *names, const char *const *texts, size_t count,
                         size_t *classes, GError **error);

/* The class's label if that means it alone, and starts with a letter or digit; or else its index.
 */
char *class_names_spell(const ClassNames *names, size_t index);
