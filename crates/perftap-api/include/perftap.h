/* Marks, spans and collection control for programs that perftap records. MIT OR Apache-2.0.
 *
 * Include this file; there is nothing to link. It needs GCC or Clang, and C99 or C++. With no
 * profiler attached, a call does nothing. Calls preserve errno, take no lock and allocate nothing,
 * so they are safe in threads, in signal handlers and after fork. Define PERFTAP_DISABLE to compile
 * them away. perftap's docs/api.md describes the functions, and the memory shared with the
 * profiler.
 */
#ifndef PERFTAP_H
#define PERFTAP_H

#include <stddef.h>
#include <stdint.h>

/* The scope of a control call: the session, the calling process or the calling thread. A thread is
 * recorded while all three are started and not suspended. */
typedef enum { PERFTAP_GLOBAL = 1, PERFTAP_PROCESS = 2, PERFTAP_THREAD = 3 } perftap_level;

/* An open span; 0 if no profiler was attached. */
typedef uint64_t perftap_span;

/* Enable or disable collection. These do not nest: the last call wins. */
static inline void perftap_start(perftap_level level);
static inline void perftap_stop(perftap_level level);

/* Pause and resume collection. These nest. */
static inline void perftap_suspend(perftap_level level);
static inline void perftap_resume(perftap_level level);

/* Records a named mark at the current time. Text is UTF-8, is copied, and is truncated to 255
 * bytes. */
static inline void perftap_mark(const char *text);

/* Names the period between the two calls, which may be made by different threads. */
static inline perftap_span perftap_span_begin(const char *text);
static inline void perftap_span_end(perftap_span span);

/* Names the calling thread in the recording only. */
static inline void perftap_name_thread(const char *name);

/* ---- The rest is not part of the interface. ---- */

enum { PERFTAP_START_ = 1, PERFTAP_STOP_, PERFTAP_SUSPEND_, PERFTAP_RESUME_, PERFTAP_MARK_,
       PERFTAP_BEGIN_, PERFTAP_END_, PERFTAP_NAME_, PERFTAP_NAME_ONCE_ };
/* The outcome of a call, in the low byte of its result; the call's number is in the high half. */
enum { PERFTAP_IDLE_, PERFTAP_UNHEARD_, PERFTAP_DONE_, PERFTAP_OFF_, PERFTAP_NO_TASK_, PERFTAP_NAMED_ };
#define PERFTAP_SELF_ 0xffffffffu
#define PERFTAP_TEXT_MAX_ 255u

#if !defined(PERFTAP_DISABLE) && defined(__linux__) && \
    (defined(__i386__) || (defined(__LP64__) && (defined(__x86_64__) || defined(__aarch64__))))

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PERFTAP_FILE_ "perftap-api-1"
#define PERFTAP_GET_(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define PERFTAP_SET_(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define PERFTAP_ADD_(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_ACQ_REL)
#define PERFTAP_SWAP_(place, old, value) __sync_bool_compare_and_swap(&(place), old, value)
#define PERFTAP_COUNT_(array) (sizeof(array) / sizeof *(array))

enum { PERFTAP_ALONE_, PERFTAP_OFFERED_, PERFTAP_OPENED_, PERFTAP_PUBLISHED_ };

struct perftap_call_ {
    uint32_t stamp, kind, pid, tid, level, id;
    uint64_t time, value, at;
    uint32_t unused[4];
    char text[PERFTAP_TEXT_MAX_ + 1];
};

/* The state that the program itself has set for a level. Used only for return codes. */
struct perftap_scope_ {
    uint32_t key, stopped, named;
    int32_t suspended;
};

struct perftap_channel_ {
    int32_t credit;
    uint32_t state, applied, stalled, last_switch, head, unused[250];
    uint32_t off[768];
    struct perftap_scope_ scopes[4096];
    struct perftap_call_ calls[8192];
};

/* One for each executable or library, whatever its number of source files. */
extern struct perftap_channel_ *perftap_channel_1_;
__attribute__((weak, visibility("hidden"))) struct perftap_channel_ *perftap_channel_1_;

/* Declared under our own names, since strict ISO C hides libc's declarations. */
struct perftap_time_ { long seconds, nanoseconds; };
extern long perftap_syscall_(long, ...) __asm__("syscall");
extern int perftap_clock_(int, struct perftap_time_ *) __asm__("clock_gettime");

static inline uint64_t perftap_now_(void) {
    struct perftap_time_ now = {0, 0};
    perftap_clock_(1 /* CLOCK_MONOTONIC */, &now);
    return (uint64_t)now.seconds * 1000000000u + (uint64_t)now.nanoseconds;
}

/* The channel that another library of this process has made, if any. */
static inline struct perftap_channel_ *perftap_find_(void) {
    char line[160];
    unsigned long start = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return NULL;
    while (!start && fgets(line, sizeof line, maps)) {
        char *rest = line;
        if (!strstr(line, " /memfd:" PERFTAP_FILE_ " (deleted)")) continue;
        start = strtoul(line, &rest, 16);
        if (strtoul(rest + 1, NULL, 16) - start < sizeof(struct perftap_channel_)) start = 0;
    }
    fclose(maps);
    return (struct perftap_channel_ *)start;
}

/* Sends the channel to the perftap that launched us, so that it has our calls even if we exit
 * now. */
static inline void perftap_offer_(struct perftap_channel_ *channel, int file) {
    const char *name = getenv("PERFTAP_API_1");
    struct sockaddr_un address;
    struct msghdr message;
    struct iovec data;
    struct { size_t length; int level, type, file; } control;
    uint32_t peer[3], pid;
    socklen_t size = sizeof peer;
    int link;
    if (!name || strlen(name) >= sizeof address.sun_path) return;
    link = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (link < 0) return;
    memset(&address, 0, sizeof address);
    address.sun_family = AF_UNIX;
    memcpy(address.sun_path + 1, name, strlen(name));
    /* After perftap exits, anyone can bind its address, so check the peer's uid. */
    if (!connect(link, (struct sockaddr *)&address, (socklen_t)(3 + strlen(name))) &&
        !getsockopt(link, SOL_SOCKET, 17 /* SO_PEERCRED */, peer, &size) &&
#ifdef SYS_geteuid32
        (peer[1] == 0 || peer[1] == (uint32_t)perftap_syscall_(SYS_geteuid32))) {
#else
        (peer[1] == 0 || peer[1] == (uint32_t)perftap_syscall_(SYS_geteuid))) {
#endif
        pid = (uint32_t)perftap_syscall_(SYS_getpid);
        data.iov_base = &pid;
        data.iov_len = sizeof pid;
        memset(&control, 0, sizeof control);
        control.length = CMSG_LEN(sizeof file);
        control.level = SOL_SOCKET;
        control.type = SCM_RIGHTS;
        control.file = file;
        memset(&message, 0, sizeof message);
        message.msg_iov = &data;
        message.msg_iovlen = 1;
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
        if (sendmsg(link, &message, MSG_NOSIGNAL) > 0 &&
            PERFTAP_SWAP_(channel->state, PERFTAP_ALONE_, PERFTAP_OFFERED_))
            PERFTAP_SET_(channel->credit, 1 << 20);
    }
    perftap_syscall_(SYS_close, (long)link);
}

static inline struct perftap_channel_ *perftap_create_(void) {
    const size_t size = sizeof(struct perftap_channel_);
    struct perftap_channel_ *channel;
    struct rlimit limit;
    void *memory = MAP_FAILED;
    long first, file;
    /* Growing a file past this limit would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < size) return NULL;
    first = perftap_syscall_(SYS_memfd_create, PERFTAP_FILE_, 3L /* CLOEXEC, ALLOW_SEALING */);
    if (first < 0) return NULL;
    /* Use a high fd, to avoid closed standard streams and programs that rely on low numbers. */
    file = perftap_syscall_(SYS_fcntl, first, 1030L /* F_DUPFD_CLOEXEC */, 60L);
    perftap_syscall_(SYS_close, first);
    if (file < 0) return NULL;
    if (!perftap_syscall_(SYS_ftruncate, file, size) &&
        !perftap_syscall_(SYS_fcntl, file, 1033L /* F_ADD_SEALS */, 7L /* SEAL, SHRINK, GROW */))
        memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, (int)file, 0);
    if (memory == MAP_FAILED) {
        perftap_syscall_(SYS_close, file);
        return NULL;
    }
    channel = (struct perftap_channel_ *)memory;
    /* Always buffer the first calls: a profiler that attaches needs a moment to find the
     * channel. */
    PERFTAP_ADD_(channel->credit, 256);
    perftap_offer_(channel, (int)file);
    return channel;
}

__attribute__((constructor(101))) static void perftap_load_(void) {
    int saved = errno;
    if (!perftap_channel_1_) perftap_channel_1_ = perftap_find_();
    if (!perftap_channel_1_) perftap_channel_1_ = perftap_create_();
    errno = saved;
}

static inline struct perftap_scope_ *perftap_scope_of_(uint32_t level, uint32_t id, int create) {
    struct perftap_channel_ *channel = perftap_channel_1_;
    uint32_t key = level << 28 | id, step;
    for (step = 0; step < 16; step++) {
        struct perftap_scope_ *scope =
            &channel->scopes[(id * 4 + level + step) % PERFTAP_COUNT_(channel->scopes)];
        if (create) PERFTAP_SWAP_(scope->key, 0, key);
        if (PERFTAP_GET_(scope->key) == key) return scope;
        if (!PERFTAP_GET_(scope->key)) break;
    }
    return NULL;
}

static inline int perftap_switched_off_(uint32_t level, uint32_t id) {
    struct perftap_scope_ *scope = perftap_scope_of_(level, id, 0);
    return scope && (PERFTAP_GET_(scope->stopped) || PERFTAP_GET_(scope->suspended) > 0);
}

static inline int perftap_published_off_(uint32_t pid) {
    struct perftap_channel_ *channel = perftap_channel_1_;
    size_t i;
    for (i = 0; i < PERFTAP_COUNT_(channel->off) && PERFTAP_GET_(channel->off[i]); i++)
        if (PERFTAP_GET_(channel->off[i]) == pid) return 1;
    return 0;
}

static inline int perftap_has_applied_(uint32_t count) {
    return (int32_t)(PERFTAP_GET_(perftap_channel_1_->applied) - count) >= 0;
}

/* Uses the profiler's state once it has applied our last control call, and our own until then. */
static inline int perftap_is_off_(uint32_t pid, uint32_t tid) {
    if (perftap_switched_off_(PERFTAP_THREAD, tid)) return 1;
    if (perftap_has_applied_(PERFTAP_GET_(perftap_channel_1_->last_switch)))
        return perftap_published_off_(pid);
    return perftap_switched_off_(PERFTAP_GLOBAL, 0) || perftap_switched_off_(PERFTAP_PROCESS, pid);
}

/* Waits briefly for the profiler to enable its events. After one timeout it does not wait again. */
static inline void perftap_await_(uint32_t count) {
    struct perftap_channel_ *channel = perftap_channel_1_;
    struct perftap_time_ pause = {0, 250000};
    uint64_t deadline = perftap_now_() + 100000000;
    while (!perftap_has_applied_(count) && PERFTAP_GET_(channel->state) != PERFTAP_ALONE_ &&
           !PERFTAP_GET_(channel->stalled)) {
        if (perftap_now_() > deadline) PERFTAP_SET_(channel->stalled, 1);
        else perftap_syscall_(SYS_nanosleep, &pause, NULL);
    }
}

static inline void perftap_note_switch_(const struct perftap_call_ *call, uint32_t number) {
    struct perftap_channel_ *channel = perftap_channel_1_;
    struct perftap_scope_ *scope = perftap_scope_of_(call->level, call->id, 1);
    if (scope && call->kind <= PERFTAP_STOP_) PERFTAP_SET_(scope->stopped, call->kind == PERFTAP_STOP_);
    else if (scope) PERFTAP_ADD_(scope->suspended, call->kind == PERFTAP_SUSPEND_ ? 1 : -1);
    if (call->level == PERFTAP_THREAD) return;
    PERFTAP_SET_(channel->last_switch, number + 1);
    if ((call->kind == PERFTAP_START_ || call->kind == PERFTAP_RESUME_) &&
        (PERFTAP_GET_(channel->state) != PERFTAP_PUBLISHED_ || perftap_published_off_(call->pid)))
        perftap_await_(number + 1);
}

/* Overwrites the oldest call, and never waits. The reader counts what it has missed. */
static inline uint32_t perftap_write_(const struct perftap_call_ *call, size_t length) {
    struct perftap_channel_ *channel = perftap_channel_1_;
    uint32_t number = PERFTAP_ADD_(channel->head, 1);
    struct perftap_call_ *slot = &channel->calls[number % PERFTAP_COUNT_(channel->calls)];
    uint32_t stamp = PERFTAP_GET_(slot->stamp);
    if (stamp % 2 == 0 && PERFTAP_SWAP_(slot->stamp, stamp, 2 * number + 1)) {
        memcpy((char *)slot + 4, (const char *)call + 4, offsetof(struct perftap_call_, text) - 3 + length);
        PERFTAP_SET_(slot->stamp, 2 * number + 2);
    }
    return number;
}

__attribute__((noinline, cold, unused)) static uint64_t
perftap_send_(uint32_t kind, uint32_t level, uint32_t id, uint64_t value, uint64_t at,
              const char *text, size_t size) {
    struct perftap_channel_ *channel = perftap_channel_1_;
    struct perftap_call_ call;
    struct perftap_scope_ *scope;
    int saved = errno, heard = PERFTAP_GET_(channel->state) != PERFTAP_ALONE_;
    uint32_t number = 0, outcome = heard ? PERFTAP_DONE_ : PERFTAP_UNHEARD_;
    size_t length = 0;
    PERFTAP_ADD_(channel->credit, -1);
    memset(&call, 0, offsetof(struct perftap_call_, text));
    call.kind = kind == PERFTAP_NAME_ONCE_ ? (uint32_t)PERFTAP_NAME_ : kind;
    call.pid = (uint32_t)perftap_syscall_(SYS_getpid);
    call.tid = (uint32_t)perftap_syscall_(SYS_gettid);
    call.level = level;
    call.value = value;
    call.at = at;
    if (level == PERFTAP_PROCESS || level == PERFTAP_THREAD) {
        call.id = id != PERFTAP_SELF_ ? id : level == PERFTAP_PROCESS ? call.pid : call.tid;
        if (id != PERFTAP_SELF_ && (!id || perftap_syscall_(SYS_sched_getscheduler, (long)id) < 0))
            outcome = PERFTAP_NO_TASK_;
    }
    if (kind == PERFTAP_NAME_ONCE_ && outcome == PERFTAP_DONE_) {
        scope = perftap_scope_of_(level, call.id, 1);
        if (scope && !PERFTAP_SWAP_(scope->named, 0, 1)) outcome = PERFTAP_NAMED_;
    }
    if (outcome <= PERFTAP_DONE_) {
        for (; text && length < size && length < PERFTAP_TEXT_MAX_ && text[length]; length++)
            call.text[length] = text[length];
        /* Never cut inside a character. */
        while (length && length < size && (text[length] & 0xc0) == 0x80) length--;
        call.text[length] = 0;
        call.time = perftap_now_();
        number = perftap_write_(&call, length);
        if (heard && kind <= PERFTAP_RESUME_) perftap_note_switch_(&call, number);
        if (heard && kind == PERFTAP_MARK_ && perftap_is_off_(call.pid, call.tid)) outcome = PERFTAP_OFF_;
    }
    errno = saved;
    return (uint64_t)number << 32 | (heard ? outcome : (uint32_t)PERFTAP_UNHEARD_);
}

static inline int perftap_is_live_(void) {
    struct perftap_channel_ *channel = perftap_channel_1_;
    return __builtin_expect(channel && __atomic_load_n(&channel->credit, __ATOMIC_RELAXED) > 0, 0) != 0;
}

#ifdef __cplusplus
}
#endif

#else

static inline int perftap_is_live_(void) { return 0; }
static inline uint64_t perftap_send_(uint32_t kind, uint32_t level, uint32_t id, uint64_t value,
                                     uint64_t at, const char *text, size_t size) {
    (void)kind, (void)level, (void)id, (void)value, (void)at, (void)text, (void)size;
    return PERFTAP_IDLE_;
}

#endif

static inline uint64_t perftap_tell_(uint32_t kind, uint32_t level, uint64_t value, const char *text) {
    return perftap_is_live_() ? perftap_send_(kind, level, PERFTAP_SELF_, value, 0, text, (size_t)-1) : 0;
}

static inline void perftap_start(perftap_level level) { perftap_tell_(PERFTAP_START_, level, 0, NULL); }
static inline void perftap_stop(perftap_level level) { perftap_tell_(PERFTAP_STOP_, level, 0, NULL); }
static inline void perftap_suspend(perftap_level level) { perftap_tell_(PERFTAP_SUSPEND_, level, 0, NULL); }
static inline void perftap_resume(perftap_level level) { perftap_tell_(PERFTAP_RESUME_, level, 0, NULL); }
static inline void perftap_mark(const char *text) { perftap_tell_(PERFTAP_MARK_, 0, 0, text); }

static inline perftap_span perftap_span_begin(const char *text) {
    return perftap_tell_(PERFTAP_BEGIN_, 0, 0, text);
}

static inline void perftap_span_end(perftap_span span) {
    if (span) perftap_tell_(PERFTAP_END_, 0, span >> 32, NULL);
}

static inline void perftap_name_thread(const char *name) {
    perftap_tell_(PERFTAP_NAME_, PERFTAP_THREAD, 0, name);
}

#endif
