/* After a line of input, holds a lock for a while that another thread wants, and prints how long that waited. */
#include "truth.h"
#include <semaphore.h>

pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t taken;

APART void update(void) {
    long long start = clock_ns(CLOCK_MONOTONIC);
    pthread_mutex_lock(&cache_lock);
    tell("waited", clock_ns(CLOCK_MONOTONIC) - start);
}

APART void publish(void) {
    pthread_mutex_lock(&cache_lock);
    sem_post(&taken);
    burn(600 * MS);
    pthread_mutex_unlock(&cache_lock);
    STAY();
}

static void *wait_for_the_lock(void *unused) {
    sem_wait(&taken);
    update();
    pause();
    return unused;
}

int main(void) {
    sem_init(&taken, 0, 0);
    pthread_setname_np(start_thread(wait_for_the_lock, NULL), "waiter");
    stand_by();
    publish();
    pause();
}
