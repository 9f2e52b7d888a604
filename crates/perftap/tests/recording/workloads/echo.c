/* Two threads pass a byte to and fro over TCP on loopback, each only once the other is asleep. */
#include "truth.h"
#include <arpa/inet.h>

enum { ROUNDS = 50 };

APART void ask(int socket) { if (write(socket, "?", 1) != 1) abort(); }
APART void answer(int socket) { if (write(socket, "!", 1) != 1) abort(); }

/* Returns whether it had to wait. */
APART int receive(int socket) {
    char byte;
    int is_there = recv(socket, &byte, 1, MSG_DONTWAIT) == 1;
    if (!is_there && read(socket, &byte, 1) != 1) abort();
    return !is_there;
}

APART void *serve(void *listener) {
    int socket = accept(*(int *)listener, NULL, NULL), waits = 0;
    for (int round = 0; round < ROUNDS; round++) {
        waits += receive(socket);
        usleep(2000);
        answer(socket);
    }
    tell("ask", waits);
    return NULL;
}

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0), waits = 0;
    if (bind(listener, (void *)&address, size) || listen(listener, 1) || getsockname(listener, (void *)&address, &size) ||
        connect(client, (void *)&address, size))
        abort();
    pthread_t server = start_thread(serve, &listener);
    for (int round = 0; round < ROUNDS; round++) {
        usleep(2000);
        ask(client);
        waits += receive(client);
    }
    pthread_join(server, NULL);
    tell("answer", waits);
}
