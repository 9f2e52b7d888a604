// The seventh set of held-out services, with one planted bottleneck each. The argument chooses one.
#include "service.h"

#include <atomic>
#include <chrono>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

using namespace std::chrono_literals;

static std::atomic<long> completed;

// finite_elements: in each step, two OpenMP threads assemble the elements, then one of them solves the system.
struct Mesh {
    APART void assemble_element() { burn(250'000); }
    APART void solve_system() { burn(22 * MS); }
    APART void update_stress() { burn(100'000); }
};

static void finite_elements() {
    Mesh mesh;
#pragma omp parallel num_threads(2)
    for (;;) {
#pragma omp for schedule(dynamic)
        for (int element = 0; element < 48; element++) mesh.assemble_element();
#pragma omp master
        mesh.solve_system(), completed++;
#pragma omp barrier
#pragma omp for schedule(dynamic)
        for (int element = 0; element < 48; element++) mesh.update_stress();
    }
}

// wafer_test: the tester sleeps a fixed 12 ms after it switches the relays for each die, while more dies wait.
struct RelayMatrix {
    APART void select_pins() { burn(150'000); }

    APART void wait_until_settled() const {
        std::this_thread::sleep_for(12ms);
        STAY();
    }
};

WORK(load_test_pattern, 500)
WORK(measure_leakage, 1800)
WORK(assign_bin, 900)

static void wafer_test() {
    static queue dies = EMPTY_QUEUE, readings = EMPTY_QUEUE;
    std::thread([] { for (;; queue_push(&dies)) load_test_pattern(); }).detach();
    std::thread([] { for (;; completed++) queue_pop(&readings), assign_bin(); }).detach();
    for (RelayMatrix relays;; queue_push(&readings)) {
        queue_pop(&dies);
        relays.select_pins();
        relays.wait_until_settled();
        measure_leakage();
    }
}

// vector_index: five writers hold the index's timed mutex while they search it for a new vector's neighbor. The
// mutex of the statistics is taken more often, but only briefly.
class VectorIndex {
    static constexpr size_t DIMENSIONS = 64, VECTORS = 24'000;
    std::timed_mutex mutex;
    std::vector<float> values = std::vector<float>(DIMENSIONS * VECTORS, 0.5f);
    std::vector<size_t> neighbors = std::vector<size_t>(VECTORS);

  public:
    APART void insert(int id) {
        while (!mutex.try_lock_for(500ms)) {}
        std::lock_guard<std::timed_mutex> guard(mutex, std::adopt_lock);
        float nearest = 1e30f;
        for (size_t vector = 0; vector < VECTORS; vector++) {
            float distance = 0;
            for (size_t axis = 0; axis < DIMENSIONS; axis++) {
                float difference = values[vector * DIMENSIONS + axis] - id % 7;
                distance += difference * difference;
            }
            if (distance < nearest) nearest = distance, neighbors[id % VECTORS] = vector;
        }
    }
};

APART static void count_event(const char *name) {
    static std::mutex mutex;
    static std::map<std::string, long> counts;
    std::lock_guard<std::mutex> guard(mutex);
    counts[name]++;
}

WORK(embed_document, 250)

static void vector_index() {
    static VectorIndex index;
    auto write = [] {
        for (int id = 0;; id++, completed++) {
            count_event("received");
            embed_document();
            count_event("embedded");
            index.insert(id);
            count_event("inserted");
        }
    };
    for (int writer = 0; writer < 5; writer++) std::thread(write).detach();
}

int main(int count, char **arguments) {
    std::map<std::string, void (*)()> cases{
        {"finite_elements", finite_elements}, {"wafer_test", wafer_test}, {"vector_index", vector_index}};
    if (count != 2 || cases.count(arguments[1]) == 0) return 1;
    start_helpers();
    std::thread(cases[arguments[1]]).detach();
    do usleep(200000);
    while (completed < 10);
    tell("ready", 0);
    for (;;) pause();
}
