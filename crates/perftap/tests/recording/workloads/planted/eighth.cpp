// The eighth set of held-out services, with one planted bottleneck each. The argument chooses one.
#undef _GNU_SOURCE  // g++ defines it, and truth.h does too.
#include "service.h"

#include <atomic>
#include <map>
#include <mutex>
#include <random>
#include <sstream>
#include <string>
#include <thread>
#include <unordered_map>

static std::atomic<long> completed;

// market_data: after each update, the book's thread formats every price level through a string stream.
struct OrderBook {
    std::map<double, long> levels;
    std::string snapshot;

    APART void apply_update(long sequence) {
        levels[100 + sequence % 3000 * 0.01] = sequence;
        burn(100'000);
    }

    APART void format_snapshot() {
        std::ostringstream text;
        for (const auto &[price, size] : levels) text << price << ' ' << size << '\n';
        snapshot = text.str();
    }
};

WORK(decode_update, 90)
WORK(send_to_subscriber, 60)

static void market_data() {
    static queue updates = EMPTY_QUEUE, subscribers[] = {EMPTY_QUEUE, EMPTY_QUEUE};
    OrderBook book;
    for (int level = 0; level < 3000; level++) book.levels[100 + level * 0.01] = 1;
    std::thread([] { for (;; queue_push(&updates)) decode_update(); }).detach();
    for (queue &pending : subscribers) {
        std::thread([&pending] { for (;; completed++) queue_pop(&pending), send_to_subscriber(); }).detach();
    }
    for (long sequence = 0;; sequence++) {
        queue_pop(&updates);
        book.apply_update(sequence);
        book.format_snapshot();
        for (queue &pending : subscribers) queue_push(&pending);
    }
}

// map_labels: four renderers share a glyph cache that is too small, and a miss is rasterized under its mutex.
class GlyphCache {
    static constexpr size_t CAPACITY = 256;
    std::mutex mutex;
    std::unordered_map<unsigned, long long> glyphs;

  public:
    APART long long get(unsigned code_point) {
        std::lock_guard<std::mutex> guard(mutex);
        if (auto found = glyphs.find(code_point); found != glyphs.end()) return found->second;
        if (glyphs.size() == CAPACITY) glyphs.erase(glyphs.begin());
        return glyphs[code_point] = burn(600'000);
    }
};

WORK(place_label, 220)
WORK(draw_glyph, 30)

static void map_labels() {
    static GlyphCache cache;
    auto render = [](int seed) {
        for (std::mt19937 random(seed);; completed++) {
            place_label();
            for (int glyph = 0; glyph < 6; glyph++) cache.get(random() % 700), draw_glyph();
        }
    };
    for (int renderer = 0; renderer < 4; renderer++) std::thread(render, renderer).detach();
}

// portfolio_risk: a static schedule gives each of two threads half of the positions. They are sorted by type, so one
// thread gets all the options, which take far longer to price than the bonds.
struct Portfolio {
    static constexpr int POSITIONS = 80, BONDS = 52;

    APART void price_position(int position) { burn(position < BONDS ? 120'000 : 900'000); }
    APART void sum_exposures() { burn(500'000); }
};

static void portfolio_risk() {
    for (Portfolio portfolio;; completed++) {
#pragma omp parallel for schedule(static) num_threads(2)
        for (int position = 0; position < Portfolio::POSITIONS; position++) portfolio.price_position(position);
        portfolio.sum_exposures();
    }
}

int main(int count, char **arguments) {
    std::map<std::string, void (*)()> cases{
        {"market_data", market_data}, {"map_labels", map_labels}, {"portfolio_risk", portfolio_risk}};
    if (count != 2 || cases.count(arguments[1]) == 0) return 1;
    start_helpers();
    std::thread(cases[arguments[1]]).detach();
    do usleep(200000);
    while (completed < 10);
    tell("ready", 0);
    for (;;) pause();
}
