/* Asks a running trace session to attach to this process, and waits until it has. */
#include "system.h"

enum { UNIX = 1, SEQUENCED_PACKETS = 5, NONBLOCK = 04000, CLOSE_ON_EXEC = 02000000 };
enum { SOCKET_LEVEL = 1, PEER_CREDENTIALS = 17, PR_SET_PTRACER = 0x59616d61 };
enum { READABLE = 1, INTERRUPTED = -4 };

/* How long a session has to answer at all, and to patch the program. */
#define GREETING_SECONDS 1
#define PATCHING_SECONDS 30

struct address {
    unsigned short family;
    char name[40];
};

static char *append_number(char *end, u32 number)
{
    if (number >= 10)
        end = append_number(end, number / 10);
    *end = '0' + number % 10;
    return end + 1;
}

/* Anyone can bind an abstract name, so it counts only if the listener has the uid that it claims. */
static long connect_to(u32 uid, u32 index, u32 *session)
{
    struct address address;
    struct { u32 pid, uid, gid; } peer;
    u32 size = sizeof peer;
    char *end = address.name;
    address.family = UNIX;
    *end++ = 0;
    for (const volatile char *prefix = "perftap-join/"; *prefix; prefix++)
        *end++ = *prefix;
    end = append_number(end, uid);
    *end++ = '/';
    end = append_number(end, index);

    long socket = system_call(__NR_socket, UNIX, SEQUENCED_PACKETS | NONBLOCK | CLOSE_ON_EXEC, 0, 0, 0);
    if (socket < 0)
        return -1;
    if (!system_call(__NR_connect, socket, (long)&address, end - (char *)&address, 0, 0)
        && !system_call(__NR_getsockopt, socket, SOCKET_LEVEL, PEER_CREDENTIALS, (long)&peer, (long)&size)
        && peer.uid == uid) {
        *session = peer.pid;
        return socket;
    }
    system_call(__NR_close, socket, 0, 0, 0, 0);
    return -1;
}

static int await_answer(long socket, long seconds)
{
    struct { int socket; short wanted, found; } wait = {socket, READABLE, 0};
    struct time left = {seconds, 0};
    char answer;
    while (system_call(__NR_ppoll, (long)&wait, 1, (long)&left, 0, 0) == INTERRUPTED)
        ;
    return system_call(__NR_read, socket, (long)&answer, 1, 0, 0) == 1;
}

/* The text says which functions to trace. Without a session this costs a few microseconds. */
void join(const char *text, u64 length)
{
    enum { NO_SIGNAL = 0x4000 };
    u32 own = system_call0(__NR_geteuid), session;
    for (u32 index = 0; index < (own ? 2 : 1) * JOIN_SOCKETS; index++) {
        long socket = connect_to(index < JOIN_SOCKETS ? own : 0, index % JOIN_SOCKETS, &session);
        if (socket < 0)
            continue;
        /* Yama lets only ancestors attach, unless the process names another. */
        system_call(__NR_prctl, PR_SET_PTRACER, session, 0, 0, 0);
        if (system_call(__NR_sendto, socket, (long)text, length, NO_SIGNAL, 0) > 0
            && await_answer(socket, GREETING_SECONDS))
            await_answer(socket, PATCHING_SECONDS);
        system_call(__NR_close, socket, 0, 0, 0, 0);
        return;
    }
}
