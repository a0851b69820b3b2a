/* The report as one HTML file, with no script and nothing to fetch. */
#pragma once

#include "tools/evaluation/trial.h"

char *page_make(const Study *study, Bench *bench, const cJSON *summary);
