// Makes the calls that each line of input asks for, and answers with their result.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "VSPerf.h"

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void *flood(void *count) {
    for (long i = 1; i <= (long)count; i++) {
        char text[200];
        snprintf(text, sizeof text, "%0*ld", (int)(i % 190), i);
        CommentMarkProfile(i, text);
    }
    return NULL;
}

static void *worker(void *done) {
    perftap_name_thread("worker");
    CommentMarkAtProfile(now(), 1, "at");
    pthread_barrier_wait(done);
    pause();
    return NULL;
}

static const char *name_of(PROFILE_COMMAND_STATUS status) {
    switch (status) {
    case PROFILE_OK: return "ok";
    case PROFILE_ERROR_MODE_NEVER: return "never";
    case PROFILE_ERROR_LEVEL_NOEXIST: return "no level";
    case PROFILE_ERROR_ID_NOEXIST: return "no id";
    case MARK_ERROR_MODE_OFF: return "off";
    case MARK_ERROR_MARKER_RESERVED: return "reserved";
    case MARK_TEXTTOOLONG: case NAME_ERROR_TEXTTRUNCATED: return "cut";
    case NAME_ERROR_REDEFINITION: return "named";
    case NAME_ERROR_INVALID_NAME: return "invalid";
    default: return "other";
    }
}

static PROFILE_COMMAND_STATUS run(const char *what, long number, const char *text) {
    static pthread_barrier_t done;
    pthread_t threads[4];
    unsigned id = *text ? (unsigned)atoi(text) : PROFILE_CURRENTID;
    if (!strcmp(what, "start")) return StartProfile(number, id);
    if (!strcmp(what, "stop")) return StopProfile(number, id);
    if (!strcmp(what, "suspend")) return SuspendProfile(number, id);
    if (!strcmp(what, "resume")) return ResumeProfile(number, id);
    if (!strcmp(what, "mark")) return CommentMarkProfile(number, text);
    if (!strcmp(what, "wide")) return CommentMarkProfileW(number, L"a\u00e9\u20ac\U0001F600");
    if (!strcmp(what, "name")) return NameProfile(text, number, PROFILE_CURRENTID);
    if (!strcmp(what, "exec")) execl("/proc/self/exe", "caller", NULL);
    if (!strcmp(what, "close"))
        for (int file = 3; file < 100; file++) close(file);
    if (!strcmp(what, "toggle"))
        while (number--) perftap_start(PERFTAP_GLOBAL), perftap_stop(PERFTAP_GLOBAL);
    if (!strcmp(what, "flood")) {
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, flood, (void *)number);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    }
    if (!strcmp(what, "thread")) {
        pthread_barrier_init(&done, NULL, 2);
        pthread_create(threads, NULL, worker, &done);
        pthread_barrier_wait(&done);
    }
    if (!strcmp(what, "fork")) {
        pid_t child = fork();
        if (!child) _exit(MarkProfile(getpid()));
        waitpid(child, NULL, 0);
        printf("%d\n", child);
    }
    if (!strcmp(what, "load"))
        while (number--) {
            void *library = dlopen(text, RTLD_NOW);
            ((void (*)(void))dlsym(library, "mark_elsewhere"))();
            dlclose(library);
        }
    if (!strcmp(what, "scribble"))
        for (size_t i = 0; i < sizeof *perftap_channel_1_; i++) ((char *)perftap_channel_1_)[i] = rand();
    return PROFILE_OK;
}

int main(void) {
    char line[1024], what[16], text[1024];
    long number;
    setlinebuf(stdout);
    puts("ready");
    while (*text = 0, fgets(line, sizeof line, stdin) && sscanf(line, "%15s %ld %[^\n]", what, &number, text) >= 2)
        puts(name_of(run(what, number, text)));
}
