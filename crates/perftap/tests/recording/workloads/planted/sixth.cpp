// The sixth set of held-out services, with one planted bottleneck each. The argument chooses one.
#include "service.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include <atomic>
#include <map>
#include <string>
#include <thread>
#include <vector>

static std::atomic<long> completed;

// fraud_scores: each of three handlers asks a feature store for four rows, one after the other. The store takes
// 2 ms to answer.
class FeatureStore {
    int connection;

    // A process that is not a descendant. It exits when the connection closes.
    static void run_server(int client) {
        dup2(client, 3), close_range(0, 2, 0), close_range(4, ~0U, 0);
        for (long key; recv(3, &key, sizeof key, MSG_WAITALL) > 0; send(3, &key, sizeof key, 0)) usleep(2000);
    }

  public:
    FeatureStore() {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) abort();
        if (fork() == 0) {
            setsid();
            if (fork() == 0) run_server(ends[1]);
            _exit(0);
        }
        wait(nullptr), close(ends[1]);
        connection = ends[0];
    }

    APART long fetch_row(long key) const {
        if (send(connection, &key, sizeof key, 0) != sizeof key) abort();
        pollfd reply{connection, POLLIN, 0};
        while (poll(&reply, 1, 1000) != 1) {}
        if (recv(connection, &key, sizeof key, MSG_WAITALL) != sizeof key) abort();
        return key;
    }
};

WORK(parse_transaction, 150)
WORK(evaluate_model, 700)

static void score_transactions(FeatureStore store) {
    for (;; completed++) {
        parse_transaction();
        for (long key = 0; key < 4; key++) store.fetch_row(key);
        evaluate_model();
    }
}

static void fraud_scores() {
    for (const FeatureStore &store : std::vector<FeatureStore>(3)) std::thread(score_transactions, store).detach();
}

// erasure_coding: two workers compute the parity of each stripe, multiplying in GF(256) bit by bit.
class Stripe {
    static constexpr size_t SHARDS = 6, SHARD_SIZE = 128 << 10;
    std::vector<uint8_t> data = std::vector<uint8_t>(SHARDS * SHARD_SIZE, 0x5A);
    std::vector<uint8_t> parity = std::vector<uint8_t>(SHARD_SIZE);

  public:
    APART void encode_parity() {
        for (size_t offset = 0; offset < data.size(); offset++) {
            uint8_t value = data[offset], factor = 0x1D + offset / SHARD_SIZE, product = 0;
            for (int bit = 0; bit < 8; bit++, factor >>= 1) {
                if (factor & 1) product ^= value;
                value = value << 1 ^ (value & 0x80 ? 0x1D : 0);
            }
            parity[offset % SHARD_SIZE] ^= product;
        }
    }
};

WORK(receive_object, 80)
WORK(checksum_shards, 250)
WORK(place_shards, 100)

static void erasure_coding() {
    static queue objects = EMPTY_QUEUE, stripes = EMPTY_QUEUE;
    std::thread([] { for (;; queue_push(&objects)) receive_object(); }).detach();
    std::thread([] { for (;; completed++) queue_pop(&stripes), place_shards(); }).detach();
    auto encode = [] {
        for (Stripe stripe;; queue_push(&stripes)) queue_pop(&objects), stripe.encode_parity(), checksum_shards();
    };
    for (int worker = 0; worker < 2; worker++) std::thread(encode).detach();
}

// door_access: no bottleneck. A badge is read every 60 ms, and takes half a millisecond to check and record.
WORK(check_badge, 350)
WORK(record_entry, 150)

static void door_access() {
    static queue badges = EMPTY_QUEUE, entries = EMPTY_QUEUE;
    for (int worker = 0; worker < 3; worker++) {
        std::thread([] { for (;; queue_push(&entries)) queue_pop(&badges), check_badge(); }).detach();
    }
    std::thread([] { for (;; completed++) queue_pop(&entries), record_entry(); }).detach();
    int reader = timerfd_create(CLOCK_MONOTONIC, 0);
    itimerspec period{{0, 60 * MS}, {0, 60 * MS}};
    timerfd_settime(reader, 0, &period, nullptr);
    for (uint64_t expirations; read(reader, &expirations, sizeof expirations) > 0;) queue_push(&badges);
}

int main(int count, char **arguments) {
    std::map<std::string, void (*)()> cases{
        {"fraud_scores", fraud_scores}, {"erasure_coding", erasure_coding}, {"door_access", door_access}};
    if (count != 2 || cases.count(arguments[1]) == 0) return 1;
    start_helpers();
    std::thread(cases[arguments[1]]).detach();
    do usleep(200000);
    while (completed < 10);
    tell("ready", 0);
    for (;;) pause();
}
