// network-client HOST PORT CONNECTIONS BYTES
//
// A round opens CONNECTIONS, fetches BYTES on each, and then closes them all. The first round is a
// warm-up. Each line of input starts another, and is answered with the microseconds that it took.

#include <endian.h>
#include <err.h>
#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

// Returns the connection, still open.
static int fetch(const struct addrinfo *server, uint64_t bytes) {
    static char block[256 << 10];
    int fd = socket(server->ai_family, SOCK_STREAM, 0);
    if (fd < 0 || connect(fd, server->ai_addr, server->ai_addrlen) < 0) err(1, "connect");
    // It starts with a zero, so the proxy sees at once that this is neither TLS nor HTTP.
    uint64_t request = htobe64(bytes);
    if (write(fd, &request, sizeof request) != sizeof request) err(1, "write");
    while (bytes > 0) {
        ssize_t length = read(fd, block, bytes < sizeof block ? bytes : sizeof block);
        if (length < 0) err(1, "read");
        if (length == 0) errx(1, "the answer was cut short");
        bytes -= length;
    }
    return fd;
}

static double timed_round(const struct addrinfo *server, int connections, uint64_t bytes) {
    int fds[connections];
    double start = microseconds();
    for (int i = 0; i < connections; i++) fds[i] = fetch(server, bytes);
    for (int i = 0; i < connections; i++) close(fds[i]);
    return microseconds() - start;
}

int main(int argc, char **argv) {
    if (argc != 5 || atoi(argv[3]) < 1) errx(2, "usage: HOST PORT CONNECTIONS BYTES");
    int connections = atoi(argv[3]);
    uint64_t bytes = strtoull(argv[4], NULL, 10);
    struct addrinfo *server, hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    int failure = getaddrinfo(argv[1], argv[2], &hints, &server);
    if (failure) errx(1, "%s: %s", argv[1], gai_strerror(failure));

    timed_round(server, connections, bytes);
    while (getchar() == '\n') {
        printf("%.1f\n", timed_round(server, connections, bytes));
        fflush(stdout);
    }
    return 0;
}
