// The fifth set of held-out services, with one planted bottleneck each. The argument chooses one.
#include "service.h"

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <thread>
#include <vector>

static std::atomic<long> completed;

INLINED uint64_t mix(uint64_t value, long rounds) {
    while (rounds-- > 0) value = (value ^ value >> 31) * 0x9E3779B97F4A7C15 + 1;
    return value;
}

APART static void count_result(uint64_t) { completed++; }

// map_labels: the glyph cache is too small for the font. Lookups share its lock, but each miss draws the glyph
// with the lock held exclusively.
class GlyphCache {
    struct Glyph {
        unsigned code;
        uint64_t bitmap;
    };
    std::shared_mutex lock;
    Glyph slots[48] = {};

  public:
    APART std::optional<uint64_t> find(unsigned code) {
        std::shared_lock guard(lock);
        const Glyph &slot = slots[code % 48];
        return slot.code == code ? std::optional(slot.bitmap) : std::nullopt;
    }

    APART uint64_t rasterize(unsigned code) {
        std::unique_lock guard(lock);
        Glyph &slot = slots[code % 48];
        slot = {code, mix(slot.bitmap + code, 900000)};
        return slot.bitmap;
    }
};

APART static uint64_t place_label(uint64_t feature) { return mix(feature, 25000); }

static void draw_labels(GlyphCache *cache, uint64_t feature) {
    for (;;) {
        feature = place_label(feature);
        unsigned code = (feature >> 32) % 72;
        auto bitmap = cache->find(code);
        count_result(bitmap ? *bitmap : cache->rasterize(code));
    }
}

static void map_labels() {
    auto *cache = new GlyphCache;
    for (int renderer = 0; renderer < 4; renderer++) std::thread(draw_labels, cache, renderer).detach();
}

// localization: a particle filter weighs its particles in parallel, then resamples them on one thread, with a
// linear search for each.
class ParticleFilter {
    static constexpr int PARTICLES = 8000;
    std::vector<uint64_t> poses = std::vector<uint64_t>(PARTICLES), weights = poses;

  public:
    APART void weigh(int particle) { weights[particle] = mix(poses[particle] + particle, 400) % 1000 + 1; }

    APART void resample() {
        uint64_t total = 0;
        for (uint64_t &weight : weights) weight = total += weight;
        const std::vector<uint64_t> previous = poses;
        for (int particle = 0; particle < PARTICLES; particle++) {
            uint64_t draw = mix(total + particle, 2) % total;
            int chosen = 0;
            while (weights[chosen] <= draw) chosen++;
            poses[particle] = previous[chosen] + draw;
        }
    }

    uint64_t update() {
#pragma omp parallel for num_threads(2)
        for (int particle = 0; particle < PARTICLES; particle++) weigh(particle);
        resample();
        return poses[0];
    }
};

static void localization() {
    for (ParticleFilter filter;;) count_result(filter.update());
}

// deduplication: one thread splits files into chunks and fingerprints them, between a reader and an index writer.
// The rolling hash is computed from scratch at each offset.
struct Chunker {
    std::vector<uint8_t> data;

    APART uint64_t find_boundaries() const {
        uint64_t boundaries = 0;
        for (size_t offset = 0; offset + 128 < data.size(); offset++) {
            uint64_t hash = 0;
            for (size_t index = 0; index < 128; index++) hash = (hash ^ data[offset + index]) * 0x100000001B3;
            boundaries += hash % 4096 == 0;
        }
        return boundaries;
    }

    APART uint64_t fingerprint(uint64_t boundaries) const { return mix(boundaries, 5 * data.size()); }
};

WORK(read_file, 400)
WORK(update_index, 600)

static void deduplication() {
    static queue files = EMPTY_QUEUE, chunks = EMPTY_QUEUE;
    std::thread([] { for (;; queue_push(&files)) read_file(); }).detach();
    std::thread([] { for (;; update_index()) queue_pop(&chunks); }).detach();
    Chunker chunker{std::vector<uint8_t>(64 << 10, 7)};
    for (;; queue_push(&chunks)) {
        queue_pop(&files);
        count_result(chunker.fingerprint(chunker.find_boundaries()));
    }
}

int main(int count, char **arguments) {
    std::map<std::string, void (*)()> cases{
        {"map_labels", map_labels}, {"localization", localization}, {"deduplication", deduplication}};
    if (count != 2 || cases.count(arguments[1]) == 0) return 1;
    start_helpers();
    std::thread(cases[arguments[1]]).detach();
    do usleep(200000);
    while (completed < 10);
    tell("ready", 0);
    for (;;) pause();
}
