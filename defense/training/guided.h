/* Guided training: the purifier learns to make attacked images look clean to a frozen classifier.
 */
#pragma once

#include "model/classifier/classifier.h"
#include "model/training/trainer.h"

struct guided_plan {
    size_t epsilon;        /* the purifier's range; attacks go one level further */
    double adaptive_share; /* of attacks, which know the purifier as it is so far */
    double encoder_share;  /* of the training, at its start, that leaves the head out */
    double class_share;    /* see likeness_loss */
    double reversal;       /* the weight of example_reversal_loss */
};

/* The classifier must have its graph, and take images of the trainer's size. It is made to take
 * crops of them. */
Lesson *guided_lesson(Trainer *trainer, Classifier *classifier, const struct guided_plan *plan);
