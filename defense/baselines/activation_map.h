/* The robust class activation map of Prakash and others: where in an image the classifier finds
 * its five likeliest classes. */
#pragma once

#include "model/classifier/classifier.h"

typedef struct activation_mapper ActivationMapper;

/* The classifier must still have its graph, and must outlive the result. */
ActivationMapper *activation_mapper_new(const Classifier *classifier);
void activation_mapper_free(ActivationMapper *mapper);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ActivationMapper, activation_mapper_free)

/* Runs the classifier, and returns [height][width] values from 0 to 1, to free with g_free. */
float *activation_map(const ActivationMapper *mapper, ClassifierSession *session,
                      const Image *image);
