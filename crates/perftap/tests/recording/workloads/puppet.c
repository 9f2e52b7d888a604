/* Does what its input says, a line at a time, and answers each line with the CPU time that it took:
 *   alpha|beta|gamma MS   work in that function
 *   thread JOB, child JOB the same in a new thread or process, which then ends
 *   worker JOB            the same in one thread that lives on; "worker tid" gives its id
 *   fork                  go on in a child, whose pid is the answer, until "return"
 *   load PATH             load a plugin in place of the last; the answer is its function's address
 *   plugin MS             work in it
 *   retire                end the main thread, and go on in another
 */
#include "truth.h"
#include <dlfcn.h>
#include <semaphore.h>

#ifndef ALPHA
#define ALPHA alpha
#endif

APART long long ALPHA(long long time) { return burn(time); }
APART long long beta(long long time) { return burn(time); }
APART long long gamma_(long long time) { return burn(time); }

static void *library;
static long long (*plugin)(long long);
static sem_t job_given, job_done;
static char *job;
static long long result;

static long long obey(char *line);
static void *serve(void *);

APART static void *do_one_job(void *line) {
    result = obey(line);
    return NULL;
}

APART static void *do_jobs(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    for (;;) {
        sem_wait(&job_given);
        do_one_job(job);
        sem_post(&job_done);
    }
    return unused;
}

APART static long long obey(char *line) {
    char *rest = line + strcspn(line, " ");
    if (*rest) *rest++ = 0;
    long long time = atoi(rest) * MS;
    result = 0;
    if (!strcmp(line, "alpha")) result = ALPHA(time);
    else if (!strcmp(line, "beta")) result = beta(time);
    else if (!strcmp(line, "gamma")) result = gamma_(time);
    else if (!strcmp(line, "plugin")) result = plugin(time);
    else if (!strcmp(line, "tid")) result = gettid();
    else if (!strcmp(line, "thread")) pthread_join(start_thread(do_one_job, rest), NULL);
    else if (!strcmp(line, "worker")) {
        static pthread_t worker;
        if (!worker) worker = start_thread(do_jobs, NULL);
        job = rest;
        sem_post(&job_given);
        sem_wait(&job_done);
    } else if (!strcmp(line, "child") || !strcmp(line, "fork")) {
        if (fork() == 0) {
            tell("done", *rest ? obey(rest) : getpid());
            if (!*rest) serve(NULL);
            _exit(0);
        }
        wait(NULL);
        return *rest ? -1 : 0;
    } else if (!strcmp(line, "return")) _exit(0);
    else if (!strcmp(line, "load")) {
        if (library) dlclose(library);
        library = dlopen(rest, RTLD_NOW);
        result = (intptr_t)(plugin = dlsym(library, "enter"));
    } else if (!strcmp(line, "retire")) {
        start_thread(serve, NULL);
        tell("done", 0);
        pthread_exit(NULL);
    } else abort();
    return result;
}

APART static void *serve(void *unused) {
    char line[4096];
    while (fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\n")] = 0;
        long long answer = obey(line);
        if (answer >= 0) tell("done", answer);
    }
    return unused;
}

int main(void) {
    setvbuf(stdin, NULL, _IONBF, 0);
    sem_init(&job_given, 0, 0);
    sem_init(&job_done, 0, 0);
    tell("ready", getpid());
    serve(NULL);
    return 0;
}
