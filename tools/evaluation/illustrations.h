/* The parts of the page that need more than the figures. Attacks are seeded, so running one again
 * on a few images gives the very images that were counted. */
#pragma once

#include "tools/evaluation/trial.h"

/* Figure 1 of the PR paper: how far an attack, noise of its size, and the attack once purified move
 * each layer of the classifier. */
void illustrate_layers(const Study *study, Bench *bench, GString *page);

/* Clean, attacked and purified images side by side. */
void illustrate_samples(const Study *study, Bench *bench, GString *page);
