/* Connects to the service again and again, begins a request of the given length on each connection,
 * and keeps them all open. It prints how many the service has kept open too. */
#include "truth.h"
#include <sys/socket.h>
#include <sys/un.h>

int main(int count, char **arguments) {
    enum { CONNECTIONS = 200 };
    struct sockaddr_un address = {AF_UNIX, "/run/perftap/socket"};
    uint32_t length = strtoul(arguments[count - 1], NULL, 10);
    int admitted = 0;
    for (int index = 0; index < CONNECTIONS; index++) {
        int connection = socket(AF_UNIX, SOCK_STREAM, 0);
        char greeting[4096];
        if (connect(connection, (void *)&address, sizeof address) || read(connection, greeting, sizeof greeting) < 5)
            abort();
        admitted += greeting[4] == 0;
        send(connection, &length, sizeof length, MSG_NOSIGNAL);
    }
    tell("admitted", admitted);
    return getchar() != EOF;
}
