/* A Jacobi relaxation by three threads that meet at a barrier, until the end of the input. One of them
 * also works on the boundary, which takes far longer than a strip. */
#include "truth.h"

enum { WORKERS = 3, SIZE = 300 };

static double grids[2][SIZE + 2][SIZE + 2];
pthread_barrier_t sweep_done;

APART void relax_strip(int from, long worker) {
    double (*old)[SIZE + 2] = grids[from], (*new)[SIZE + 2] = grids[!from];
    for (int row = 1 + worker * SIZE / WORKERS; row <= (worker + 1) * SIZE / WORKERS; row++)
        for (int column = 1; column <= SIZE; column++)
            new[row][column] =
                (old[row - 1][column] + old[row + 1][column] + old[row][column - 1] + old[row][column + 1]) / 4;
}

APART void refine_boundary(void) { burn(5 * MS); }

APART void *worker(void *number) {
    for (int from = 0;; from = !from) {
        for (int pass = 0; pass < 10; pass++) relax_strip(from, (long)number);
        if ((long)number == 1) refine_boundary();
        pthread_barrier_wait(&sweep_done);
    }
    return NULL;
}

int main(void) {
    for (int row = 0; row < SIZE + 2; row++)
        for (int column = 0; column < SIZE + 2; column++) grids[0][row][column] = grids[1][row][column] = 1 + !row;
    pthread_barrier_init(&sweep_done, NULL, WORKERS);
    for (long number = 0; number < WORKERS; number++) start_thread(worker, (void *)number);
    stand_by();
    return 0;
}
