/* The sixth set of held-out services, with one planted bottleneck each. The argument chooses one. */
#include "service.h"

static _Atomic long completed;

/* calendar_feeds: times are converted by setting TZ, which the whole process shares, so a mutex is held while all
   the events of a calendar are converted. */

enum { EVENTS = 300 };
static pthread_mutex_t time_zone_lock = PTHREAD_MUTEX_INITIALIZER;

APART static void convert_to_local_times(struct tm *times) {
    static const char *const zones[] = {"CET-1CEST,M3.5.0,M10.5.0/3", "EST5EDT,M3.2.0,M11.1.0", "JST-9"};
    pthread_mutex_lock(&time_zone_lock);
    for (int event = 0; event < EVENTS; event++) {
        time_t start = 1700000000 + event * 86400L;
        setenv("TZ", zones[event % 3], 1);
        tzset();
        localtime_r(&start, &times[event]);
    }
    pthread_mutex_unlock(&time_zone_lock);
    STAY();
}

WORK(load_calendar, 30)
WORK(format_feed, 50)

static void *serve_feeds(void *unused) {
    for (struct tm times[EVENTS];; completed++) {
        load_calendar();
        convert_to_local_times(times);
        format_feed();
    }
    return unused;
}

static void calendar_feeds(void) { start_threads(4, serve_feeds); }

/* parallel_dump: each database is dumped by two child processes, one for each table. One table has six times as
   many rows as the other. */

WORK(read_schema, 700)
WORK(write_contents_list, 500)

APART static void dump_table(int rows) {
    for (int row = 0; row < rows; row++) spin(1000);
}

static void *dump_databases(void *unused) {
    static const int table_rows[] = {6000, 36000};
    for (;; completed++) {
        read_schema();
        for (int table = 0; table < 2; table++) {
            pid_t child = fork();
            if (child < 0) abort();
            if (child == 0) dump_table(table_rows[table]), _exit(0);
        }
        while (wait(0) > 0) {}
        write_contents_list();
    }
    return unused;
}

static void parallel_dump(void) { start_thread(dump_databases, 0); }

/* table_vacuum: the cost limit is too low, so the vacuum thread sleeps 20 ms after every 12 pages, while the
   scanner waits with more. */

static struct queue dirty_pages = EMPTY_QUEUE;

WORK(scan_visibility_map, 60)
WORK(prune_page, 180)
WORK(remove_index_entries, 120)

APART static void apply_cost_delay(int *cost) {
    if ((*cost += 20) < 240) return;
    nanosleep(&(struct timespec){.tv_nsec = 20 * MS}, 0);
    *cost = 0;
}

static void *find_dirty_pages(void *unused) {
    for (;; queue_push(&dirty_pages)) scan_visibility_map();
    return unused;
}

static void *vacuum_pages(void *unused) {
    for (int cost = 0;; completed++) {
        queue_pop(&dirty_pages);
        prune_page();
        remove_index_entries();
        apply_cost_delay(&cost);
    }
    return unused;
}

static void table_vacuum(void) { start_thread(find_dirty_pages, 0), start_thread(vacuum_pages, 0); }

#define CASE(name) {#name, name}

int main(int count, char **arguments) {
    struct { const char *name; void (*start)(void); } cases[] = {CASE(calendar_feeds), CASE(parallel_dump),
                                                                 CASE(table_vacuum)};
    for (size_t index = 0; count == 2 && index < sizeof cases / sizeof *cases; index++) {
        if (strcmp(cases[index].name, arguments[1]) != 0) continue;
        start_helpers();
        cases[index].start();
        do usleep(200000);
        while (completed < 10);
        tell("ready", 0);
        for (;;) pause();
    }
    return 1;
}
