#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/socket.h>

double side(double a, double b);

static void *work(void *result) {
    *(double *)result = side(3, 4);
    pthread_exit(NULL);
}

int main(void) {
    pthread_t thread;
    double result;
    if (pthread_create(&thread, NULL, work, &result) || pthread_join(thread, NULL)) return 1;
    printf("c: %.1f from a thread\n", result);
    // These come from the kernel's headers.
    printf("%d %d %d\n", ENOENT, PATH_MAX, SO_REUSEADDR);
}
