/* Has something for each of the browser's tabs. With an argument, it works for 100 ms and then runs
 * itself again without. */
#include "truth.h"
#include "perftap.h"

pthread_mutex_t orders_lock = PTHREAD_MUTEX_INITIALIZER;
static void *volatile block;

APART void parse(int) { burn(12 * MS); }
APART void parse(double) { burn(4 * MS); }
APART void read_integers() { parse(1); STAY(); }
APART void read_fractions() { parse(1.0); STAY(); }

APART void remember() {
    free(block = malloc(1 << 20)); // churn
    block = malloc(4096);          // leak
    STAY();
}

APART void post() {
    pthread_mutex_lock(&orders_lock);
    burn(6 * MS);
    pthread_mutex_unlock(&orders_lock);
    STAY();
}

APART void rebuild() { burn(150 * MS); }

APART void serve(int request) {
    perftap_span outer = perftap_span_begin("request"), inner = perftap_span_begin("parsing");
    read_integers();
    read_fractions();
    perftap_span_end(inner);
    remember();
    post();
    if (request == 25) rebuild();
    perftap_span_end(outer);
}

static void *post_often(void *) {
    for (int round = 0; round < 100; round++) post(), usleep(2000);
    return nullptr;
}

static void *sleep_long(void *) { return pause(), nullptr; }

int main(int count, char **arguments) {
    if (count > 1) return burn(100 * MS), execl(arguments[0], "browse", nullptr);
    pthread_t poster = start_thread(post_often, nullptr);
    pthread_setname_np(poster, "poster");
    pthread_setname_np(start_thread(sleep_long, nullptr), "sleeper");
    for (int request = 0; request < 30; request++) {
        if (request % 10 == 0) perftap_mark(request == 0 ? "cold" : request == 10 ? "warm" : "hot");
        serve(request);
    }
    pthread_join(poster, nullptr);
}
