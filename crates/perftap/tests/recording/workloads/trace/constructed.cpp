// A program whose work is done before `main`.
#include <cstdio>

static volatile int sink;

namespace app {
struct Table {
    __attribute__((noipa)) explicit Table(int rows) { while (rows--) sink = rows; }
};

__attribute__((noipa)) int small(int x) { return x + 1; }
}

static app::Table first(1), second(2), third(3);

int main(int count, char **) { return std::printf("ran %d\n", app::small(count)) < 0; }
