/* Asks a running trace session to attach to this process, and waits until it has. */
#include "system.h"

enum { AF_UNIX = 1, SOCK_SEQPACKET = 5, SOCK_NONBLOCK = 04000, SOCK_CLOEXEC = 02000000 };
enum { SOL_SOCKET = 1, SO_PEERCRED = 17, PR_SET_PTRACER = 0x59616d61 };
enum { POLLIN = 1, MINUS_EINTR = -4 };

/* Timeouts for the session to acknowledge the request, and to patch the program. */
#define ACK_TIMEOUT_SECONDS 1
#define PATCH_TIMEOUT_SECONDS 30

struct sockaddr_un {
    unsigned short sun_family;
    char sun_path[40];
};

static char *append_number(char *end, u32 number)
{
    if (number >= 10)
        end = append_number(end, number / 10);
    *end = '0' + number % 10;
    return end + 1;
}

/* Anyone can bind an abstract socket name, so check that the listener has the uid in the name. */
static long connect_to(u32 uid, u32 index, u32 *session_pid)
{
    struct sockaddr_un address;
    struct { u32 pid, uid, gid; } peer;
    u32 size = sizeof peer;
    char *end = address.sun_path;
    address.sun_family = AF_UNIX;
    *end++ = 0;
    for (const volatile char *prefix = "perftap-join/"; *prefix; prefix++)
        *end++ = *prefix;
    end = append_number(end, uid);
    *end++ = '/';
    end = append_number(end, index);

    long socket = syscall5(__NR_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, 0, 0);
    if (socket < 0)
        return -1;
    if (!syscall5(__NR_connect, socket, (long)&address, end - (char *)&address, 0, 0)
        && !syscall5(__NR_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, (long)&peer, (long)&size)
        && peer.uid == uid) {
        *session_pid = peer.pid;
        return socket;
    }
    syscall5(__NR_close, socket, 0, 0, 0, 0);
    return -1;
}

static int await_answer(long socket, long seconds)
{
    struct { int socket; short events, revents; } pollfd = {socket, POLLIN, 0};
    struct timespec left = {seconds, 0};
    char answer;
    while (syscall5(__NR_ppoll, (long)&pollfd, 1, (long)&left, 0, 0) == MINUS_EINTR)
        ;
    return syscall5(__NR_read, socket, (long)&answer, 1, 0, 0) == 1;
}

/* The text says which functions to trace. Without a session this costs a few microseconds. */
void join(const char *text, u64 length)
{
    enum { MSG_NOSIGNAL = 0x4000 };
    u32 euid = syscall0(__NR_geteuid), session_pid;
    for (u32 index = 0; index < (euid ? 2 : 1) * JOIN_SOCKETS; index++) {
        long socket = connect_to(index < JOIN_SOCKETS ? euid : 0, index % JOIN_SOCKETS, &session_pid);
        if (socket < 0)
            continue;
        /* Yama lets only ancestors attach, unless the process names its ptracer. */
        syscall5(__NR_prctl, PR_SET_PTRACER, session_pid, 0, 0, 0);
        if (syscall5(__NR_sendto, socket, (long)text, length, MSG_NOSIGNAL, 0) > 0
            && await_answer(socket, ACK_TIMEOUT_SECONDS))
            await_answer(socket, PATCH_TIMEOUT_SECONDS);
        syscall5(__NR_close, socket, 0, 0, 0, 0);
        return;
    }
}
