#include "tools/commands.h"

#include "build_config.h"
#include "model/base/cores.h"

#include <locale.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *name;
    command *run;
    const char *summary;
} commands[] = {
    {"pull", command_pull, "download a classifier from the model hub"},
    {"classify", command_classify, "purify and classify images, as the daemon would"},
    {"prepare", command_prepare, "make all weights and a config for a classifier"},
    {"fit", command_fit, "learn a Patch Replacement codebook from images"},
    {"sweep", command_sweep, "find Patch Replacement's best settings for a classifier"},
    {"train", command_train, "train a PixelCNN on images"},
    {"calibrate", command_calibrate, "measure clean images, for the suspicion score"},
    {"eval", command_eval, "measure defenses under attack, on labelled images"},
    {"attack", command_attack, "write adversarial images, to post to a daemon"},
    {"inspect", command_inspect, "check and describe a file of weights"},
};

static void print_usage(FILE *to)
{
    fprintf(to, "Usage: purify COMMAND [OPTION...]\n\n");
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        fprintf(to, "  %-11s%s\n", commands[i].name, commands[i].summary);
    fprintf(to, "\n`purify COMMAND --help` lists a command's options.\n");
}

int main(int argc, char **argv)
{
    setlocale(LC_CTYPE, "C.UTF-8"); /* GLib's help and messages are UTF-8 */
    if (!g_getenv("OMP_NUM_THREADS"))
        omp_set_num_threads((int)cores_available());
    const char *name = argc > 1 ? argv[1] : "";
    if (g_str_equal(name, "--version")) {
        puts("purify " PURIFYD_VERSION);
        return EXIT_SUCCESS;
    }
    if (g_str_equal(name, "--help") || g_str_equal(name, "-h") || g_str_equal(name, "help")) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        if (!g_str_equal(name, commands[i].name))
            continue;
        g_autofree char *program = g_strconcat("purify ", name, NULL);
        g_set_prgname(program);
        g_autoptr(GError) error = NULL;
        if (commands[i].run(argc - 1, argv + 1, &error) &&
            ((fflush(stdout) == 0 && !ferror(stdout)) || FAIL(&error, "cannot write the output")))
            return EXIT_SUCCESS;
        fprintf(stderr, "%s: %s\n", program, error->message);
        return EXIT_FAILURE;
    }
    if (*name)
        fprintf(stderr, "purify: there is no command '%s'\n\n", name);
    print_usage(stderr);
    return EXIT_FAILURE;
}
