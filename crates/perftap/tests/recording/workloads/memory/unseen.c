/* Takes its memory from the kernel by itself. */
#include <string.h>
#include <unistd.h>

int main(void)
{
    enum { SIZE = 96 << 20 };
    memset(sbrk(SIZE), 1, SIZE);
    usleep(700000);
    return 0;
}
