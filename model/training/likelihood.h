#pragma once

#include "model/training/trainer.h"

/* Training by likelihood, with Adam. The loss is in bits for each channel of a pixel. */
Lesson *likelihood_lesson(Trainer *trainer);
