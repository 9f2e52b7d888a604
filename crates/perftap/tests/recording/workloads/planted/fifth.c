/* The fifth set of held-out services, with one planted bottleneck each. The argument chooses one. */
#include "service.h"

#include <sys/select.h>
#include <sys/socket.h>

static _Atomic long completed;

/* dhcp_leases: each request searches the lease table from its start, under the table's mutex. Only the last
   addresses are free. */

enum { LEASES = 400000 };
static pthread_mutex_t leases_lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t lease_expiry[LEASES];

APART static int allocate_address(uint32_t now) {
    pthread_mutex_lock(&leases_lock);
    int address = 0;
    while (address < LEASES - 1 && lease_expiry[address] > now) address++;
    lease_expiry[address] = now + 16;
    pthread_mutex_unlock(&leases_lock);
    return address;
}

WORK(parse_options, 25)
WORK(build_offer, 15)

static void *answer_clients(void *unused) {
    for (;; completed++) {
        parse_options();
        allocate_address(completed);
        build_offer();
    }
    return unused;
}

static void dhcp_leases(void) {
    for (int address = 0; address < LEASES - 64; address++) lease_expiry[address] = UINT32_MAX;
    start_threads(5, answer_clients);
}

/* modbus_gateway: the bus thread sleeps a fixed 8 ms after each frame, while requests fill its queue. */

static struct queue bus_requests = EMPTY_QUEUE, bus_replies = EMPTY_QUEUE;

WORK(decode_request, 200)
WORK(exchange_frame, 700)
WORK(encode_reply, 300)

APART static void wait_between_frames(void) {
    struct timeval delay = {.tv_usec = 8000};
    select(0, 0, 0, 0, &delay);
    STAY();
}

static void *accept_requests(void *unused) {
    for (;; queue_push(&bus_requests)) decode_request();
    return unused;
}

static void *drive_bus(void *unused) {
    for (;; wait_between_frames()) {
        queue_pop(&bus_requests);
        exchange_frame();
        queue_push(&bus_replies);
    }
    return unused;
}

static void *send_replies(void *unused) {
    for (;; completed++) queue_pop(&bus_replies), encode_reply();
    return unused;
}

static void modbus_gateway(void) {
    start_threads(2, accept_requests), start_thread(drive_bus, 0), start_thread(send_replies, 0);
}

/* volume_mirror: a volume is copied to a remote site over a slow link, so the socket's send buffer is full. */

enum { EXTENT_SIZE = 64 << 10 };
static struct queue extents = EMPTY_QUEUE;
static int mirror_socket;

WORK(compress_extent, 600)
WORK(encrypt_extent, 250)

APART static void send_extent(void) {
    static char extent[EXTENT_SIZE];
    if (send(mirror_socket, extent, sizeof extent, 0) != sizeof extent) abort();
}

static void *prepare_extents(void *unused) {
    for (;; queue_push(&extents)) compress_extent();
    return unused;
}

static void *upload_extents(void *unused) {
    for (;; completed++) queue_pop(&extents), encrypt_extent(), send_extent();
    return unused;
}

/* The remote site, a process that is not a descendant. It exits when the connection closes. */
static void run_remote_site(int connection) {
    static char extent[EXTENT_SIZE];
    close(0), close(1), close(2);
    while (recv(connection, extent, sizeof extent, MSG_WAITALL) > 0) usleep(5000);
}

static void volume_mirror(void) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) abort();
    if (fork() == 0) {
        close(ends[0]), setsid();
        if (fork() == 0) run_remote_site(ends[1]);
        _exit(0);
    }
    wait(0), close(ends[1]);
    mirror_socket = ends[0];
    start_thread(prepare_extents, 0), start_thread(upload_extents, 0);
}

#define CASE(name) {#name, name}

int main(int count, char **arguments) {
    struct { const char *name; void (*start)(void); } cases[] = {CASE(dhcp_leases), CASE(modbus_gateway),
                                                                 CASE(volume_mirror)};
    for (size_t index = 0; count == 2 && index < sizeof cases / sizeof *cases; index++) {
        if (strcmp(cases[index].name, arguments[1]) != 0) continue;
        cases[index].start();
        start_helpers();
        while (completed < 30) usleep(10000);
        tell("ready", 0);
        for (;;) pause();
    }
    return 1;
}
