/* Has a thread block in the midst of a large write until a line comes, and prints how the write ended. */
#include "../truth.h"
#include <sys/ioctl.h>

static char bytes[1 << 20];
static int ends[2];

APART void *transmit(void *unused) {
    tell("written", write(ends[1], bytes, sizeof bytes));
    close(ends[1]);
    return unused;
}

int main(void) {
    if (pipe(ends)) abort();
    pthread_t writer = start_thread(transmit, NULL);
    for (int waiting = 0; !waiting; usleep(1000)) ioctl(ends[0], FIONREAD, &waiting);
    stand_by();
    long long all = 0;
    for (long got; (got = read(ends[0], bytes, sizeof bytes)) > 0;) all += got;
    pthread_join(writer, NULL);
    tell("read", all);
    return 0;
}
