/* A program that runs one round of allocations when told to, and prints what each function asked for. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define TELL(count, bytes, live) \
    printf("%s/allocations %ld\n%s/bytes %ld\n%s/live-bytes %ld\n", __func__, (long)(count), __func__, \
           (long)(bytes), __func__, (long)(live))

/* Keeps the compiler from leaving an allocation out. */
static inline void *used(void *block)
{
    __asm__ volatile("" : "+r"(block) : : "memory");
    return block;
}

void round_of_allocations(void);
static void *from_before[100];

int main(int count, char **arguments)
{
    static char buffer[1 << 16];
    char word;
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    if (count > 1 && !strcmp(arguments[1], "wait")) {
        for (int index = 0; index < 100; index++)
            from_before[index] = malloc(1000);
        puts("ready 1");
        fflush(stdout);
        if (read(0, &word, 1) != 1)
            return 1;
    }
    for (int index = 0; index < 100; index++)
        free(from_before[index]);
    round_of_allocations();
    return 0;
}
