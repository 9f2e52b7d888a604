/* The seventh set of held-out services, with one planted bottleneck each. The argument chooses one. */
#include "service.h"

#include <fcntl.h>
#include <sys/select.h>
#include <termios.h>

static _Atomic long completed;

/* motion_planner: three planners share one model of the work cell, and hold its priority-inheritance mutex while
   they check a path against every obstacle. */

enum { WAYPOINTS = 250, OBSTACLES = 4000 };
static pthread_mutex_t scene_lock;
static struct { float x, y; } obstacles[OBSTACLES];

APART static int check_clearance(float heading) {
    int too_close = 0;
    pthread_mutex_lock(&scene_lock);
    for (int waypoint = 0; waypoint < WAYPOINTS; waypoint++) {
        for (int index = 0; index < OBSTACLES; index++) {
            float x = obstacles[index].x - waypoint, y = obstacles[index].y - waypoint * heading;
            if (x * x + y * y < 4) too_close++, obstacles[index].y += 1;
        }
    }
    pthread_mutex_unlock(&scene_lock);
    return too_close;
}

WORK(sample_path, 70)
WORK(smooth_path, 90)

static void *plan_paths(void *planner) {
    for (;; completed++) {
        sample_path();
        check_clearance((long)planner);
        smooth_path();
    }
    return planner;
}

static void motion_planner(void) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&scene_lock, &attributes);
    for (int index = 0; index < OBSTACLES; index++) obstacles[index].x = index % 250, obstacles[index].y = index / 7;
    start_threads(3, plan_paths);
}

/* firmware_upload: pages go to a bootloader over a serial line, here a pseudoterminal. The device takes 6 ms to
   write a page before it acknowledges it. */

enum { PAGE_BYTES = 256 };
static struct queue pages = EMPTY_QUEUE;
static int serial_line;

/* A process that is not a descendant. It exits when the line closes. */
static void run_bootloader(int line) {
    dup2(line, 3), close_range(0, 2, 0), close_range(4, ~0U, 0);
    char page[PAGE_BYTES];
    for (ssize_t received = 0, length; (length = read(3, page, PAGE_BYTES - received)) > 0;) {
        if ((received += length) < PAGE_BYTES) continue;
        usleep(6000);
        if (write(3, "y", 1) != 1) return;
        received = 0;
    }
}

static void open_serial_line(void) {
    int device = posix_openpt(O_RDWR | O_NOCTTY);
    if (device < 0 || unlockpt(device) != 0) abort();
    serial_line = open(ptsname(device), O_RDWR | O_NOCTTY);
    struct termios settings;
    if (tcgetattr(serial_line, &settings) != 0) abort();
    cfmakeraw(&settings);
    tcsetattr(serial_line, TCSANOW, &settings);
    if (fork() == 0) {
        setsid();
        if (fork() == 0) run_bootloader(device);
        _exit(0);
    }
    wait(0), close(device);
}

APART static void send_page(void) {
    static const char page[PAGE_BYTES];
    if (write(serial_line, page, sizeof page) != sizeof page) abort();
    STAY();
}

APART static void read_acknowledgement(void) {
    fd_set readable;
    do {
        FD_ZERO(&readable);
        FD_SET(serial_line, &readable);
    } while (select(serial_line + 1, &readable, 0, 0, &(struct timeval){.tv_sec = 2}) != 1);
    char reply;
    if (read(serial_line, &reply, 1) != 1) abort();
}

WORK(parse_hex_records, 400)
WORK(encrypt_page, 600)

static void *read_image(void *unused) {
    for (;; queue_push(&pages)) parse_hex_records();
    return unused;
}

static void *upload_pages(void *unused) {
    for (;; completed++) {
        queue_pop(&pages);
        encrypt_page();
        send_page();
        read_acknowledgement();
    }
    return unused;
}

static void firmware_upload(void) { open_serial_line(), start_thread(read_image, 0), start_thread(upload_pages, 0); }

/* flow_collector: recent network flows are kept in an array in order of age, so each new flow moves all the others. */

enum { FLOWS = 400000, FLOWS_PER_PACKET = 30 };
static struct queue packets = EMPTY_QUEUE, summaries = EMPTY_QUEUE;
static uint64_t flows[FLOWS];

/* The table is full, so the oldest flow is dropped. */
APART static void append_flow(uint64_t key) {
    memmove(flows, flows + 1, (FLOWS - 1) * sizeof *flows);
    flows[FLOWS - 1] = key;
}

WORK(decode_packet, 220)
WORK(export_summary, 130)

static void *receive_packets(void *unused) {
    for (;; queue_push(&packets)) decode_packet();
    return unused;
}

static void *track_flows(void *unused) {
    for (uint64_t key = 0;; queue_push(&summaries)) {
        queue_pop(&packets);
        for (int flow = 0; flow < FLOWS_PER_PACKET; flow++) append_flow(++key);
    }
    return unused;
}

static void *export_summaries(void *unused) {
    for (;; completed++) queue_pop(&summaries), export_summary();
    return unused;
}

static void flow_collector(void) {
    start_thread(receive_packets, 0), start_thread(track_flows, 0), start_thread(export_summaries, 0);
}

#define CASE(name) {#name, name}

int main(int count, char **arguments) {
    struct { const char *name; void (*start)(void); } cases[] = {CASE(motion_planner), CASE(firmware_upload),
                                                                 CASE(flow_collector)};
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
