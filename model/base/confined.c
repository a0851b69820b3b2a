#include "model/base/confined.h"

#include <errno.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PATIENCE = 10 /* seconds on the clock for each of CPU time, on a busy machine */
};

bool confined_start(Confined *confined, void (*work)(const Confined *parent, void *context),
                    void *context)
{
    int sockets[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        return false;
    *confined = (Confined){sockets[0], fork()};
    if (confined->child == 0) {
        dup2(sockets[1], STDIN_FILENO);
        closefrom(STDIN_FILENO + 1);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        work(&(Confined){STDIN_FILENO}, context);
        _exit(0);
    }
    close(sockets[1]);
    return confined->child > 0;
}

static void limit(int resource, rlim_t most)
{
    struct rlimit now = {0};
    getrlimit(resource, &now);
    setrlimit(resource, &(struct rlimit){MIN(most, now.rlim_max), now.rlim_max});
}

void confined_allow(size_t bytes, unsigned seconds)
{
    char line[256] = "";
    FILE *sizes = fopen("/proc/self/statm", "re"); /* whose sixth number is the data's pages */
    char *next = sizes && fgets(line, sizeof line, sizes) ? line : NULL;
    size_t pages = 0;
    for (int field = 0; next && field < 6; field++)
        pages = strtoull(next, &next, 10);
    if (sizes)
        fclose(sizes);
    limit(RLIMIT_DATA, pages ? pages * (size_t)getpagesize() + bytes : RLIM_INFINITY);
    limit(RLIMIT_CPU, seconds);
    alarm(PATIENCE * seconds);
}

bool confined_send(const Confined *confined, const void *bytes, size_t size)
{
    for (const char *next = bytes, *end = next + size; next < end;) {
        ssize_t sent = TEMP_FAILURE_RETRY(send(confined->socket, next, end - next, MSG_NOSIGNAL));
        if (sent <= 0)
            return false;
        next += sent;
    }
    return true;
}

bool confined_receive(const Confined *confined, void *bytes, size_t size)
{
    for (char *next = bytes, *end = next + size; next < end;) {
        ssize_t received = TEMP_FAILURE_RETRY(recv(confined->socket, next, end - next, 0));
        if (received <= 0)
            return false;
        next += received;
    }
    return true;
}

void confined_clear(Confined *confined)
{
    if (confined->child != 0)
        close(confined->socket);
    if (confined->child > 0) {
        kill(confined->child, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(confined->child, NULL, 0));
    }
}
