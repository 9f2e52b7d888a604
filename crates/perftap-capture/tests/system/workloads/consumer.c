// Uses as much of a resource as each line of input says, and answers when it has.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static long cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *idle(void *unused) {
    for (;;) pause();
    return unused;
}

static long send_to_self(long kilobytes) {
    char block[1024] = {0};
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int own = socket(AF_INET, SOCK_DGRAM, 0);
    if (bind(own, (void *)&address, size) || getsockname(own, (void *)&address, &size)) return -1;
    while (kilobytes--) {
        sendto(own, block, sizeof block, 0, (void *)&address, size);
        recv(own, block, sizeof block, 0);
    }
    return close(own);
}

static long write_to_disk(long kilobytes) {
    char block[1024] = {1};
    int file = open("written", O_WRONLY | O_CREAT, 0600);
    while (kilobytes--)
        if (write(file, block, sizeof block) < 0) return -1;
    return fsync(file) | close(file);
}

static long run(const char *what, long amount) {
    pthread_t thread;
    if (!strcmp(what, "spin")) {
        for (long end = cpu_ms() + amount; cpu_ms() < end;)
            for (volatile int i = 0; i < 100000; i++) {}
    } else if (!strcmp(what, "touch")) {
        char *pages = mmap(0, amount * 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(pages, amount * 4096, MADV_NOHUGEPAGE);
        memset(pages, 1, amount * 4096);
    } else if (!strcmp(what, "threads")) {
        while (amount--) pthread_create(&thread, 0, idle, 0);
    } else if (!strcmp(what, "open")) {
        while (amount--) open("/dev/null", O_RDONLY);
    } else if (!strcmp(what, "sleep")) {
        while (amount--) usleep(500);
    } else if (!strcmp(what, "send")) {
        return send_to_self(amount);
    } else if (!strcmp(what, "write")) {
        return write_to_disk(amount);
    } else if (!strcmp(what, "fork")) {
        // The child lives as long as the pipe that only its parent can write to.
        int ends[2];
        pid_t child = pipe(ends) ? -1 : fork();
        if (child == 0) _exit(close(ends[1]) + read(ends[0], ends, 1));
        return child;
    }
    return 0;
}

int main(void) {
    char what[16];
    long amount;
    setlinebuf(stdout);
    puts("ready");
    while (scanf("%15s %ld", what, &amount) == 2) printf("%ld\n", run(what, amount));
}
