/* The guide's server, with the problem that its argument names: slow, locked or leaking. It serves until
 * its input ends. Without an argument it only starts up, slowly. */
#include "truth.h"

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static void *volatile latest;

/* Unlike an inlined function, this makes no frame of its own. */
#define WORK(time)                                           \
    for (long long end = cpu_ns() + (time); cpu_ns() < end;) \
        for (int round = 0; round < 200000; round++) STAY()

APART void parse_json(void) { WORK(7 * MS); }
APART void render_page(void) { WORK(3 * MS); }

APART void handle_request(void) {
    parse_json();
    render_page();
    STAY();
}

APART void update_cache(void) {
    pthread_mutex_lock(&cache_lock);
    usleep(2000);
    pthread_mutex_unlock(&cache_lock);
    usleep(100);
    STAY();
}

APART void open_session(void) { latest = malloc(256 << 10); }

APART void copy_body(void) {
    latest = malloc(1 << 20);
    free(latest);
    usleep(2000);
    STAY();
}

APART void build_index(void) { WORK(50 * MS); }

/* It outlasts all that came before, however busy the machine is. */
APART void wait_for_database(long long since) {
    usleep(400000 + (clock_ns(CLOCK_MONOTONIC) - since) / 1000);
    STAY();
}

APART void *serve(void *ailment) {
    pthread_setname_np(pthread_self(), "worker");
    for (;;) {
        if (!strcmp(ailment, "slow")) handle_request();
        if (!strcmp(ailment, "locked")) update_cache();
        if (!strcmp(ailment, "leaking")) open_session(), copy_body();
    }
    return NULL;
}

int main(int count, char **arguments) {
    if (count == 1) {
        long long start = clock_ns(CLOCK_MONOTONIC);
        build_index();
        wait_for_database(start);
        return 0;
    }
    for (int threads = strcmp(arguments[1], "locked") ? 1 : 4; threads > 0; threads--)
        start_thread(serve, arguments[1]);
    stand_by();
    return 0;
}
