/* Updates to a trainer's parameters. Each rate is the highest: it rises over a warm-up, and falls
 * in a line to zero. */
#pragma once

#include "model/training/trainer.h"

/* Scales a gradient to length 1, since a rare batch can give a huge one. */
void gradient_normalise(float *gradient, size_t count);

/* One layer's step, from the gradient of all parameters. Muon, which orthogonalises the momentum,
 * takes the weights of every layer but a last one. Adam takes the rest, and the biases. */
void layer_update(Trainer *trainer, const float *gradient, size_t layer, double muon_rate,
                  double adam_rate);
