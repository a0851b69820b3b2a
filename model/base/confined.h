/* Runs a library that cannot be trusted with strangers' bytes in a child process, where a crash, a
 * loop or a huge allocation ends only the child. It guards resources, and is no security sandbox.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct confined {
    int socket; /* to the other side */
    pid_t child;
} Confined;

/* The child has a copy of our memory and no other descriptor. `work` must not call GLib, whose
 * locks other threads may have held at the fork. False if there can be no more processes. */
bool confined_start(Confined *confined, void (*work)(const Confined *parent, void *context),
                    void *context);

/* For the child: from now on it may take so many more bytes, and seconds of CPU time in all. */
void confined_allow(size_t bytes, unsigned seconds);

/* False once the other side has ended. */
bool confined_send(const Confined *confined, const void *bytes, size_t size);
bool confined_receive(const Confined *confined, void *bytes, size_t size);

/* Ends the child. */
void confined_clear(Confined *confined);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Confined, confined_clear)
