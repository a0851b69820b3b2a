#pragma once

enum {
    MAX_LINGERING = 256
};

/* For a connection that was refused before its body was read, and is about to be closed. Closing
 * with unread data resets the connection, and a client that is still sending then never sees the
 * answer. This keeps a copy of the socket for a few seconds, and discards what arrives. The work
 * is done by GLib's default main loop; any thread may call. */
void linger_on(int socket);
