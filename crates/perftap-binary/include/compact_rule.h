/* The encoding of a compact unwind rule, for the eBPF unwinder and the agent's heap unwinder.
 * `build.rs` turns each `#define NAME NUMBER` into a Rust constant for `CompactRule::encode`.
 *
 *     cfa = (RULE_FROM_FP ? fp : sp) + cfa_offset
 *     (pc, sp) = (*(cfa - word size), cfa)
 *     fp = RULE_FP_SAVED ? *(cfa + fp_offset) : RULE_FP_LOST ? unknown : fp
 *
 * A rule is one 64-bit word, so that it can be read and written atomically. Bits 0..32 are
 * `cfa_offset`, bits 32..48 `fp_offset` and bits 48..56 the flags. The top byte is 0, and a table
 * may use it for its own purposes. */
#pragma once

#define RULE_FP_OFFSET_SHIFT 32

/* There is no caller. */
#define RULE_ROOT     0x01000000000000
#define RULE_FROM_FP  0x02000000000000
#define RULE_FP_SAVED 0x04000000000000
#define RULE_FP_LOST  0x08000000000000
/* Only perftap's full DWARF unwinder can continue from here. */
#define RULE_COMPLEX  0x10000000000000

static inline __attribute__((always_inline)) unsigned rule_cfa_offset(unsigned long long rule)
{
    return (unsigned)rule;
}

static inline __attribute__((always_inline)) short rule_fp_offset(unsigned long long rule)
{
    return (short)(rule >> RULE_FP_OFFSET_SHIFT);
}
