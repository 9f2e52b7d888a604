/* Confines itself as its first argument says, then runs the rest, or else calls `work` for each line. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SET_MDWE = 65, REFUSE_EXEC_GAIN = 1 };

static volatile int sink;

__attribute__((noipa)) void work(int rounds)
{
    while (rounds--)
        sink++;
}

static int is_by_number;

static int kill_for(int number)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {4, filter};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        || (is_by_number ? syscall(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)
                         : prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

int main(int count, char **arguments)
{
    const char *how = arguments[1];
    char line[64];
    is_by_number = !strcmp(how, "sleep-by-number");
    int failed = !strcmp(how, "mdwe")   ? prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0)
                 : !strcmp(how, "memfd") ? kill_for(SYS_memfd_create)
                 : !strncmp(how, "sleep", 5) ? kill_for(SYS_clock_nanosleep)
                                         : kill_for(SYS_reboot);
    if (count > 2)
        return execv(arguments[2], arguments + 2);
    do {
        for (int i = 0; i < 500000; i++)
            work(1);
        printf("confined %d\n", !failed);
        fflush(stdout);
    } while (fgets(line, sizeof line, stdin));
    return 0;
}
