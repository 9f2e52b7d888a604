/* The Rust crate calls through the C header, so that the client side has only one
 * implementation. */
#include "perftap.h"

uint64_t perftap_api_call(uint32_t kind, uint32_t level, uint64_t span, const char *text, size_t size) {
    return perftap_is_live_() ? perftap_send_(kind, level, PERFTAP_SELF_, span >> 32, 0, text, size) : 0;
}
