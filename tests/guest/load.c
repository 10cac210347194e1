/* load hold N MIB    N children hold MIB each, all at once; then it prints "done"
 * load keep N MIB    the same, but for half a minute, so that a watchdog sees it
 * load spin          uses a processor until it is killed
 * load listen NAME   leaves a child listening on a socket; a leading @ marks an abstract name */
#include <err.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int hold(int children, size_t bytes, int seconds) {
    int ready[2];
    if (pipe(ready) < 0) err(2, "pipe");
    for (int i = 0; i < children; i++) {
        pid_t child = fork();
        if (child < 0) err(1, "fork");
        if (child > 0) continue;
        char *memory = mmap(NULL, bytes + 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED) err(2, "mmap");
        for (size_t at = 0; at < bytes; at += 4096) memory[at] = 1;
        close(ready[1]);
        pause();
    }
    /* The pipe ends when every child has its memory. */
    close(ready[1]);
    if (read(ready[0], &(char){0}, 1) < 0) err(2, "read");
    sleep(seconds);
    return puts("done") < 0;
}

static int leave_listener(const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", name);
    if (name[0] == '@') address.sun_path[0] = '\0';
    socklen_t length = offsetof(struct sockaddr_un, sun_path) + strlen(name);
    int server = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(server, (void *)&address, length) < 0 || listen(server, 8) < 0) err(2, "%s", name);
    if (daemon(1, 0) < 0) err(2, "daemon");
    return pause();
}

int main(int argc, char **argv) {
    if (argc == 4) return hold(atoi(argv[2]), (size_t)atoi(argv[3]) << 20, strcmp(argv[1], "keep") ? 0 : 30);
    if (argc == 3 && !strcmp(argv[1], "listen")) return leave_listener(argv[2]);
    if (argc == 2 && !strcmp(argv[1], "spin")) for (;;) {}
    errx(2, "no such load");
}
