/* The eighth set of held-out services, with one planted bottleneck each. The argument chooses one. */
#include "service.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/mman.h>

static _Atomic long completed;

/* video_recorder: one thread writes each segment with synchronous direct I/O, while the cameras wait for room in its
   queue. The file is in /var/tmp because the current folder may be in memory. */

enum { SEGMENT_BYTES = 4 << 20, SEGMENTS = 8 };
static struct queue segments = EMPTY_QUEUE;

APART static void store_segment(int file, const char *segment, long number) {
    if (pwrite(file, segment, SEGMENT_BYTES, number % SEGMENTS * SEGMENT_BYTES) != SEGMENT_BYTES) abort();
}

WORK(assemble_segment, 150)

static void *receive_video(void *unused) {
    for (;; queue_push(&segments)) assemble_segment();
    return unused;
}

static void *store_segments(void *unused) {
    char path[] = "/var/tmp/video-XXXXXX", *segment = aligned_alloc(2 << 20, SEGMENT_BYTES);
    int file = mkostemp(path, O_DIRECT | O_DSYNC);
    if (file < 0 || unlink(path) != 0) abort();
    madvise(segment, SEGMENT_BYTES, MADV_HUGEPAGE);
    memset(segment, 0x47, SEGMENT_BYTES);
    for (;; completed++) queue_pop(&segments), store_segment(file, segment, completed);
    return unused;
}

static void video_recorder(void) { start_threads(2, receive_video), start_thread(store_segments, 0); }

/* web_filter: a proxy's only worker compares each host name with every pattern of a block list. */

enum { PATTERNS = 8000 };
static char patterns[PATTERNS][32];
static struct queue requests = EMPTY_QUEUE, log_lines = EMPTY_QUEUE;

APART static int is_blocked(const char *host) {
    for (int index = 0; index < PATTERNS; index++) {
        if (fnmatch(patterns[index], host, FNM_CASEFOLD) == 0) return 1;
    }
    return 0;
}

WORK(accept_request, 50)
WORK(parse_request, 120)
WORK(forward_request, 200)
WORK(format_access_log, 40)

static void *accept_requests(void *unused) {
    for (;; queue_push(&requests)) accept_request();
    return unused;
}

static void *filter_requests(void *unused) {
    for (;; queue_push(&log_lines)) {
        queue_pop(&requests);
        parse_request();
        if (!is_blocked("images.static.news.example")) forward_request();
    }
    return unused;
}

static void *log_requests(void *unused) {
    for (;; completed++) queue_pop(&log_lines), format_access_log();
    return unused;
}

static void web_filter(void) {
    for (int index = 0; index < PATTERNS; index++) sprintf(patterns[index], "*.tracker-%d.example", index);
    start_thread(accept_requests, 0), start_thread(filter_requests, 0), start_thread(log_requests, 0);
}

/* name_server: each update rebuilds the whole zone under the write lock, and no query is answered meanwhile. */

static pthread_rwlock_t zone_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

APART static void reload_zone(void) {
    pthread_rwlock_wrlock(&zone_lock);
    burn(24 * MS);
    pthread_rwlock_unlock(&zone_lock);
    STAY();
}

APART static void look_up_record(void) {
    pthread_rwlock_rdlock(&zone_lock);
    burn(40000);
    pthread_rwlock_unlock(&zone_lock);
    STAY();
}

WORK(parse_query, 30)
WORK(encode_answer, 60)

static void *answer_queries(void *unused) {
    for (;; completed++) parse_query(), look_up_record(), encode_answer();
    return unused;
}

static void *apply_updates(void *unused) {
    while (usleep(6000) == 0) reload_zone();
    return unused;
}

static void name_server(void) { start_threads(2, answer_queries), start_thread(apply_updates, 0); }

#define CASE(name) {#name, name}

int main(int count, char **arguments) {
    struct { const char *name; void (*start)(void); } cases[] = {CASE(video_recorder), CASE(web_filter),
                                                                 CASE(name_server)};
    for (size_t index = 0; count == 2 && index < sizeof cases / sizeof *cases; index++) {
        if (strcmp(cases[index].name, arguments[1]) != 0) continue;
        cases[index].start();
        start_helpers();
        do usleep(200000);
        while (completed < 10);
        tell("ready", 0);
        for (;;) pause();
    }
    return 1;
}
