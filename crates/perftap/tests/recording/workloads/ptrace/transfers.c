/* Moves large blocks with single calls, as a program without signal handlers may, and checks them.
 * For each kind of call it prints how many returned something else than they do in a bare run. */
#include "../truth.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { WORDS = 1 << 19, SIZE = WORDS * sizeof(unsigned), PARTS = 5, MESSAGES = 64, ROUNDS = 60 };

static unsigned sent[WORDS], received[WORDS];
static int ends[2], file, generator;
static _Atomic int wrong, cut;

/* Uneven parts, of which one is empty. */
static struct iovec *split(struct iovec parts[PARTS], void *block) {
    static const int starts[] = {0, 1001, SIZE / 3, SIZE / 3, SIZE - 70001, SIZE};
    for (int index = 0; index < PARTS; index++)
        parts[index] = (struct iovec){(char *)block + starts[index], starts[index + 1] - starts[index]};
    return parts;
}

/* Each of these moves the whole block with one call, and returns how many bytes that was. */
typedef long transfer(void);
#define VECTOR(block) split((struct iovec[PARTS]){{0}}, block)
#define MESSAGE(block) (&(struct msghdr){.msg_iov = VECTOR(block), .msg_iovlen = PARTS})

static long by_write(void) { return write(ends[1], sent, SIZE); }
static long by_send(void) { return send(ends[1], sent, SIZE, 0); }
static long by_writev(void) { return writev(ends[1], VECTOR(sent), PARTS); }
static long by_sendmsg(void) { return sendmsg(ends[1], MESSAGE(sent), 0); }
static long by_sendfile(void) { return sendfile(ends[1], file, &(off_t){0}, SIZE); }
static long by_recv(void) { return recv(ends[0], received, SIZE, MSG_WAITALL); }
static long by_recvmsg(void) { return recvmsg(ends[0], MESSAGE(received), MSG_WAITALL); }
static long by_getrandom(void) { return getrandom(received, SIZE, 0); }
static long by_read(void) { return read(generator, received, SIZE); }
static long by_pread(void) { return pread(generator, received, SIZE, 0); }
static long by_readv(void) { return readv(generator, VECTOR(received), PARTS); }
static long by_preadv(void) { return preadv(generator, VECTOR(received), PARTS, 0); }

static long by_short_reads(void) {
    long done = 0;
    for (long got = 1; done < SIZE && got > 0; done += got) got = read(ends[0], (char *)received + done, SIZE - done);
    return done;
}

/* Through a pipe that is filled first, so that each call has a known amount to move. */
static long by_splice(void) {
    enum { PIPE_SIZE = SIZE / 2 };
    int through[2];
    long done = 0;
    if (pipe(through) || fcntl(through[0], F_SETPIPE_SZ, PIPE_SIZE) < 0) abort();
    while (done < SIZE) {
        if (write(through[1], (char *)sent + done, PIPE_SIZE) != PIPE_SIZE) abort();
        long moved = splice(through[0], NULL, ends[1], NULL, PIPE_SIZE, 0);
        done += moved;
        if (moved != PIPE_SIZE) break;
    }
    close(through[0]), close(through[1]);
    return done;
}

static long by_many(void *block) {
    struct iovec parts[MESSAGES];
    struct mmsghdr messages[MESSAGES];
    for (int index = 0; index < MESSAGES; index++) {
        parts[index] = (struct iovec){(char *)block + index * (SIZE / MESSAGES), SIZE / MESSAGES};
        messages[index] = (struct mmsghdr){.msg_hdr = {.msg_iov = parts + index, .msg_iovlen = 1}};
    }
    int count = block == sent ? sendmmsg(ends[1], messages, MESSAGES, 0) : recvmmsg(ends[0], messages, MESSAGES, 0, NULL);
    long done = 0;
    for (int index = 0; index < count; index++) done += messages[index].msg_len;
    return done;
}

static long by_sendmmsg(void) { return by_many(sent); }
static long by_recvmmsg(void) { return by_many(received); }

static pthread_barrier_t turn;

APART void *receive(void *way) {
    for (int round = 0; round < ROUNDS; round++) {
        memset(received, 0, SIZE);
        pthread_barrier_wait(&turn);
        cut += ((transfer *)way)() != SIZE;
        wrong += memcmp(sent, received, SIZE) != 0;
        close(ends[0]);
        pthread_barrier_wait(&turn);
    }
    return NULL;
}

static void conclude(const char *name) {
    tell(name, cut + wrong);
    cut = wrong = 0;
}

/* `type` is that of a pair of sockets, or 0 for a pipe. */
APART void transmit(const char *name, int type, transfer *out, transfer *in) {
    pthread_t receiver = start_thread(receive, in);
    for (int round = 0; round < ROUNDS; round++) {
        if (type ? socketpair(AF_UNIX, type, 0, ends) : pipe(ends)) abort();
        pthread_barrier_wait(&turn);
        cut += out() != SIZE;
        close(ends[1]);
        pthread_barrier_wait(&turn);
    }
    pthread_join(receiver, NULL);
    conclude(name);
}

/* No word of the block keeps what it held, bar a few by chance. */
APART void generate(const char *name, const char *path, transfer *in) {
    generator = open(path, O_RDONLY);
    for (int round = 0; round < ROUNDS / 6; round++) {
        memset(received, 0xff, SIZE);
        cut += in() != SIZE;
        int kept = 0;
        for (unsigned index = 0; index < WORDS; index++) kept += received[index] == ~0u;
        wrong += kept > 3;
    }
    close(generator);
    conclude(name);
}

int main(void) {
    signal(SIGPIPE, SIG_IGN);
    pthread_barrier_init(&turn, NULL, 2);
    for (unsigned index = 0; index < WORDS; index++) sent[index] = index;
    file = memfd_create("block", 0);
    if (write(file, sent, SIZE) != SIZE) abort();
    transmit("write_pipe", 0, by_write, by_short_reads);
    transmit("writev_pipe", 0, by_writev, by_short_reads);
    transmit("write_recv", SOCK_STREAM, by_write, by_recv);
    transmit("send_recvmsg", SOCK_STREAM, by_send, by_recvmsg);
    transmit("writev_socket", SOCK_STREAM, by_writev, by_short_reads);
    transmit("sendmsg", SOCK_STREAM, by_sendmsg, by_short_reads);
    transmit("sendfile", SOCK_STREAM, by_sendfile, by_short_reads);
    transmit("splice", SOCK_STREAM, by_splice, by_short_reads);
    transmit("sendmmsg_stream", SOCK_STREAM, by_sendmmsg, by_short_reads);
    transmit("sendmmsg_recvmmsg", SOCK_SEQPACKET, by_sendmmsg, by_recvmmsg);
    generate("getrandom", "/dev/null", by_getrandom);
    generate("read_zero", "/dev/zero", by_read);
    generate("pread_urandom", "/dev/urandom", by_pread);
    generate("readv_urandom", "/dev/urandom", by_readv);
    generate("preadv_zero", "/dev/zero", by_preadv);
    return 0;
}
