/* Moves large blocks with single calls, as a program without signal handlers may, and checks them. */
#include "../truth.h"
#include <fcntl.h>
#include <sys/random.h>
#include <sys/socket.h>

enum { WORDS = 1 << 19, SIZE = WORDS * sizeof(unsigned) };

static unsigned sent[WORDS], received[WORDS];
static int ends[2], is_socket, rounds;
static _Atomic int wrong, cut;

APART void *receive(void *unused) {
    for (int round = 0; round < rounds; round++) {
        long got = is_socket ? recv(ends[0], received, SIZE, MSG_WAITALL) : 0;
        cut += is_socket && got != SIZE;
        while (got < SIZE) got += read(ends[0], (char *)received + got, SIZE - got);
        wrong += memcmp(sent, received, SIZE) != 0;
    }
    return unused;
}

APART void transmit(void) {
    pthread_t receiver = start_thread(receive, NULL);
    for (int round = 0; round < rounds; round++) {
        long put = is_socket ? send(ends[1], sent, SIZE, 0) : write(ends[1], sent, SIZE);
        cut += put != SIZE;
        while (put < SIZE) put += write(ends[1], (char *)sent + put, SIZE - put);
    }
    pthread_join(receiver, NULL);
    STAY();
}

int main(void) {
    rounds = 60;
    for (unsigned index = 0; index < WORDS; index++) sent[index] = index;
    for (is_socket = 0; is_socket < 2; is_socket++) {
        if (is_socket ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) abort();
        transmit();
    }
    int zeros = open("/dev/zero", O_RDONLY);
    for (int round = 0; round < rounds / 3; round++) {
        cut += getrandom(received, SIZE, 0) != SIZE;
        cut += read(zeros, received, SIZE) != SIZE;
        for (unsigned index = 0; index < WORDS; index++) wrong += received[index] != 0;
    }
    tell("cut", cut);
    tell("wrong", wrong);
    return 0;
}
