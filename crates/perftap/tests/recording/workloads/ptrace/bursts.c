/* Short and long bursts of work, with a sleep after each. */
#include "../truth.h"

APART long long brief(void) { return burn(500000); }
APART long long lengthy(void) { return burn(6 * MS); }

int main(void) {
    long long used[2] = {0};
    while (used[0] + used[1] < 1000 * MS) {
        for (int round = 0; round < 4; round++) used[0] += brief(), usleep(500);
        used[1] += lengthy(), usleep(500);
    }
    tell("brief", used[0]);
    tell("lengthy", used[1]);
    return 0;
}
