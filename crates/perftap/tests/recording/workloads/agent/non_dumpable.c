/* For each line of input, calls a function. After `hide` it makes itself non-dumpable. After `exec`
 * it runs ./unreadable, which the kernel makes non-dumpable, without the C library's execve. */
#include "../truth.h"
#include <sys/prctl.h>
#include <sys/syscall.h>

APART int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

int main(int count, char **arguments) {
    tell("ready", prctl(PR_GET_DUMPABLE));
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        if (!strcmp(line, "hide\n")) prctl(PR_SET_DUMPABLE, 0);
        if (!strcmp(line, "exec\n")) syscall(SYS_execve, "./unreadable", arguments, environ);
        tell("result", fibonacci(count + 9));
    }
}
