/* The JVMTI agent of memory mode. It sends sampled allocations, their frees and the collector's pauses to
 * a socket. When that closes, as it does when perftap dies, the agent switches everything off.
 *
 * A thread of the program only appends to a buffer, which the agent's own thread
 * sends. src/jvm/heap/messages.rs reads the messages. */
#include <asm/unistd.h>

#include "jvmti.h"

enum kind { METHOD = 1, ALLOCATED, FREED, PAUSE, LOST };
/* What `Agent_OnAttach` returns. */
enum failure { NONE, TOO_OLD, IN_USE, NO_SOCKET, NO_THREAD, TOO_EARLY };

enum { MAX_FRAMES = 1024, MAX_COUNTERS = 32, BUFFER_SIZE = 4 << 20, KNOWN_METHODS_BITS = 16 };
enum { FLUSH_NANOSECONDS = 20000000, MAX_EXIT_FLUSHES = 25 };

static Env *jvmti;
static long session;
static volatile int is_running, is_sampling, is_exiting;
/* How many callbacks are calling into the JVM. */
static volatile u32 busy_callbacks;
static u64 last_number;

/* The addresses of the JVM's performance counters that each pause reports, and their values at its start. */
static const volatile u64 *counters[MAX_COUNTERS];
static u64 counter_count, pause_start, at_pause_start[MAX_COUNTERS];

/* Its holders make no call into the JVM, so it is free to be taken at a safepoint. */
static volatile int lock;
static struct {
    char buffers[2][BUFFER_SIZE];
    u64 current, size, lost;
    /* The methods that have been described. A collision only has one described again. */
    u64 known_methods[1 << KNOWN_METHODS_BITS];
} __attribute__((aligned(4096))) output;

struct part { const void *data; u64 size; };

static long syscall4(long number, long a, long b, long c, long d)
{
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = 0, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
    return number;
}

static u64 now(void)
{
    u64 time[2];
    syscall4(__NR_clock_gettime, 1 /* CLOCK_MONOTONIC */, (long)time, 0, 0);
    return time[0] * 1000000000 + time[1];
}

/* Returns whether the socket is readable, which means that it has been shut down. */
static int wait_for_session(int watches_socket)
{
    struct { int socket; short events, revents; } pollfd = {session, 1 /* POLLIN */, 0};
    u64 timeout[2] = {0, FLUSH_NANOSECONDS};
    return syscall4(__NR_ppoll, (long)&pollfd, watches_socket, (long)timeout, 0) > 0;
}

static void copy(void *to, const void *from, u64 size)
{
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

/* With its terminator. */
static struct part text(const volatile char *string)
{
    struct part part = {string ? (const char *)string : "", 1};
    while (string && string[part.size - 1])
        part.size++;
    return part;
}

static void take_lock(void)
{
    while (__sync_lock_test_and_set(&lock, 1))
        syscall4(__NR_sched_yield, 0, 0, 0, 0);
}

/* A lost free would show as a leak, so a quarter of the buffer is kept for frees and pauses. */
static int append(u32 kind, const struct part *parts, int count)
{
    u32 header[2] = {kind, 0};
    for (int index = 0; index < count; index++)
        header[1] += parts[index].size;
    take_lock();
    int fits = output.size + sizeof header + header[1] <= (kind < FREED ? BUFFER_SIZE / 4 * 3 : BUFFER_SIZE);
    for (int index = -1; fits && index < count; index++) {
        struct part part = index < 0 ? (struct part){header, sizeof header} : parts[index];
        copy(output.buffers[output.current] + output.size, part.data, part.size);
        output.size += part.size;
    }
    output.lost += !fits && kind != METHOD;
    __sync_lock_release(&lock);
    return fits;
}

static int send_all(const char *data, u64 size)
{
    enum { MSG_NOSIGNAL = 0x4000, MINUS_EINTR = -4 };
    for (long sent; size > 0; data += sent, size -= sent) {
        sent = syscall4(__NR_sendto, session, (long)data, size, MSG_NOSIGNAL);
        if (sent == MINUS_EINTR)
            sent = 0;
        else if (sent <= 0)
            return 0;
    }
    return 1;
}

static int flush(void)
{
    take_lock();
    const char *data = output.buffers[output.current];
    u64 size = output.size, lost[2] = {LOST | sizeof(u64) << 32, output.lost};
    output.current ^= 1, output.size = output.lost = 0;
    __sync_lock_release(&lock);
    return send_all(data, size) && (!lost[1] || send_all((char *)lost, sizeof lost));
}

/* It is on the stack, so its class cannot be unloaded meanwhile. */
static void describe(Env *env, Env *jni, u64 method)
{
    volatile u64 *known = &output.known_methods[method * 0x9e3779b97f4a7c15 >> (64 - KNOWN_METHODS_BITS)];
    jobject class;
    if (*known == method || JVMTI(env, GetMethodDeclaringClass, method, &class))
        return;
    char *signature = 0, *name = 0, *file = 0;
    jvmtiLineNumberEntry *lines = 0;
    u32 line_count = 0;
    JVMTI(env, GetClassSignature, class, &signature, 0L);
    JVMTI(env, GetMethodName, method, &name, 0L, 0L);
    JVMTI(env, GetSourceFileName, class, &file);
    JVMTI(env, GetLineNumberTable, method, &line_count, &lines);
    struct part parts[] = {{&method, sizeof method}, text(signature), text(name), text(file), {lines, line_count * sizeof *lines}};
    if (append(METHOD, parts, 5))
        *known = method;
    void *allocated[] = {signature, name, file, lines};
    for (int index = 0; index < 4; index++)
        JVMTI(env, Deallocate, allocated[index]);
    JNI(jni, DeleteLocalRef, class);
}

static void on_allocated(Env *env, Env *jni, jobject thread, jobject object, jobject class, u64 size)
{
    __sync_fetch_and_add(&busy_callbacks, 1);
    if (is_sampling && env == jvmti) {
        jvmtiFrameInfo frames[MAX_FRAMES];
        u32 count = 0;
        char *signature = 0;
        JVMTI(env, GetStackTrace, 0L, 0, MAX_FRAMES, frames, &count);
        for (u32 index = 0; index < count; index++)
            describe(env, jni, frames[index].method);
        JVMTI(env, GetClassSignature, class, &signature, 0L);
        u64 number = __sync_add_and_fetch(&last_number, 1);
        u64 fields[] = {now(), syscall4(__NR_gettid, 0, 0, 0, 0), number, size, count < MAX_FRAMES};
        struct part parts[] = {{fields, sizeof fields}, text(signature), {frames, count * sizeof *frames}};
        if (append(ALLOCATED, parts, 3))
            JVMTI(env, SetTag, object, number);
        JVMTI(env, Deallocate, signature);
    }
    __sync_fetch_and_sub(&busy_callbacks, 1);
}

static void on_freed(Env *env, u64 number)
{
    u64 fields[] = {now(), number};
    append(FREED, &(struct part){fields, sizeof fields}, 1);
}

static void read_counters(volatile u64 *values)
{
    for (u64 index = 0; index < counter_count; index++)
        values[index] = *counters[index];
}

static void on_pause_start(Env *env)
{
    read_counters(at_pause_start);
    pause_start = now();
}

static void on_pause_end(Env *env)
{
    u64 times[] = {pause_start, now()}, values[MAX_COUNTERS], size = counter_count * sizeof *values;
    read_counters(values);
    if (pause_start)
        append(PAUSE, (struct part[]){{times, sizeof times}, {at_pause_start, size}, {values, size}}, 3);
}

/* Gives the agent's thread time to send the last messages. */
static void on_vm_death(Env *env, Env *jni)
{
    is_exiting = 1;
    for (int waits = 0; is_running && waits < MAX_EXIT_FLUSHES; waits++)
        wait_for_session(0);
}

static int set_events(int is_on)
{
    static const int EVENTS[] = {SAMPLED_OBJECT_ALLOC, OBJECT_FREE, GARBAGE_COLLECTION_START, GARBAGE_COLLECTION_FINISH, VM_DEATH};
    int errors = 0;
    for (u32 index = 0; index < sizeof EVENTS / sizeof *EVENTS; index++)
        errors |= JVMTI(jvmti, SetEventNotificationMode, is_on, EVENTS[index], 0L);
    return !errors;
}

/* Disposing of the environment removes its tags, and lets another profiler sample. */
static void stop(void)
{
    enum { MADV_DONTNEED = 4 };
    is_sampling = 0;
    __sync_synchronize();
    if (!is_exiting) {
        set_events(0);
        while (busy_callbacks)
            wait_for_session(0);
        JVMTI(jvmti, DisposeEnvironment);
    }
    flush();
    syscall4(__NR_close, session, 0, 0, 0);
    take_lock();
    syscall4(__NR_madvise, (long)&output, sizeof output, MADV_DONTNEED, 0);
    __sync_lock_release(&lock);
    is_running = 0;
}

static void run(Env *env, Env *jni, void *argument)
{
    is_sampling = 1;
    if (set_events(1))
        while (!is_exiting && !wait_for_session(1) && flush())
            ;
    stop();
}

static int start_thread(Env *jni)
{
    jobject class = JNI(jni, FindClass, "java/lang/Thread"), name = class ? JNI(jni, NewStringUTF, "perftap heap") : 0;
    jobject constructor = name ? JNI(jni, GetMethodID, class, "<init>", "(Ljava/lang/String;)V") : 0;
    jobject thread = constructor ? JNI(jni, NewObject, class, constructor, name) : 0;
    JNI(jni, ExceptionClear);
    return thread && !JVMTI(jvmti, RunAgentThread, thread, run, 0L, JVMTI_THREAD_NORM_PRIORITY);
}

static int connect_to(const char *path)
{
    enum { AF_UNIX = 1, SOCK_STREAM = 1, SOCK_CLOEXEC = 02000000 };
    struct { unsigned short family; char path[108]; } address;
    u64 size = text(path).size < sizeof address.path ? text(path).size : sizeof address.path;
    address.family = AF_UNIX;
    copy(address.path, path, size);
    session = syscall4(__NR_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, 0);
    return session >= 0 && !syscall4(__NR_connect, session, (long)&address, sizeof address.family + size, 0);
}

static u64 parse_number(const char **text)
{
    u64 number = 0;
    while (**text >= '0' && **text <= '9')
        number = 10 * number + *(*text)++ - '0';
    *text += **text == ',';
    return number;
}

static enum failure start(Env *jni, const char *options)
{
    static void *callbacks[SAMPLED_OBJECT_ALLOC - FIRST_EVENT + 1];
    callbacks[SAMPLED_OBJECT_ALLOC - FIRST_EVENT] = on_allocated;
    callbacks[OBJECT_FREE - FIRST_EVENT] = on_freed;
    callbacks[GARBAGE_COLLECTION_START - FIRST_EVENT] = on_pause_start;
    callbacks[GARBAGE_COLLECTION_FINISH - FIRST_EVENT] = on_pause_end;
    callbacks[VM_DEATH - FIRST_EVENT] = on_vm_death;
    u64 capabilities[2] = {1ul << can_tag_objects | 1ul << can_get_source_file_name | 1ul << can_get_line_numbers
                           | 1ul << can_generate_garbage_collection_events | 1ul << can_generate_object_free_events
                           | 1ul << can_generate_sampled_object_alloc_events};
    u64 interval = parse_number(&options);
    for (counter_count = pause_start = 0; *options >= '0' && *options <= '9' && counter_count < MAX_COUNTERS;)
        counters[counter_count++] = (void *)parse_number(&options);
    if (JVMTI(jvmti, AddCapabilities, capabilities) || JVMTI(jvmti, SetEventCallbacks, callbacks, (int)sizeof callbacks)
        || JVMTI(jvmti, SetHeapSamplingInterval, (int)interval))
        return IN_USE;
    return !connect_to(options) ? NO_SOCKET : !start_thread(jni) ? NO_THREAD : NONE;
}

/* The options are the sampling interval, the counters' addresses and the socket's path, with commas between.
 * The library stays loaded, and a later attach starts it again. */
__attribute__((visibility("default"))) int Agent_OnAttach(Env *vm, const char *options, void *reserved)
{
    Env *jni;
    if (is_running)
        return IN_USE;
    if (CALL(int, vm, GetEnv, &jni, JNI_VERSION_1_8))
        return TOO_OLD;
    int error = CALL(int, vm, GetEnv, &jvmti, JVMTI_VERSION_11);
    if (error)
        return error == JNI_EDETACHED ? TOO_EARLY : TOO_OLD;
    is_running = 1, session = -1;
    enum failure failure = start(jni, options);
    if (failure) {
        JVMTI(jvmti, DisposeEnvironment);
        syscall4(__NR_close, session, 0, 0, 0);
        is_running = 0;
    }
    return failure;
}
