/* purify's commands. Each takes its own name as argv[0], and returns false with a reason. */
#pragma once

#include "model/base/error.h"

typedef bool command(int argc, char **argv, GError **error);

command command_attack, command_calibrate, command_classify, command_eval, command_fit,
    command_inspect, command_prepare, command_pull, command_sweep, command_train;
