// What memory mode adds to the layout.

constants! {
    /// Private, after the seats, and empty in a forked child. First a desk beside each seat.
    DESKS = TABLE + (SEAT_SIZE << TABLE_BITS);
    /// A byte for each hash of an address: how many sampled blocks have it.
    SIEVE = DESKS + (SEAT_SIZE << TABLE_BITS);
    SIEVE_BITS = 18;
    /// Their addresses: a bucket for each four bytes of the sieve.
    BUCKETS = SIEVE + (1 << SIEVE_BITS);
    BUCKET_WORDS = 8;
    /// For each desk, the trails of its thread's latest stacks.
    TRAILS = BUCKETS + (BUCKET_WORDS << (SIEVE_BITS + 1));
    TRAIL_SIZE = 1024;
    TRAIL_BITS = 2;
    PRIVATE_END = TRAILS + (TRAIL_SIZE << (TRAIL_BITS + TABLE_BITS));

    /// In the arena, after the rings: the mean number of bytes between samples; 1 for all, 0 for none.
    HEAP_INTERVAL = RINGS_END;
    /// Differs from that of every arena before, and is never 0 while the heap is recorded.
    HEAP_EPOCH = HEAP_INTERVAL + 8;
    /// Where the hash of a stack starts. It changes when addresses come to mean other code.
    HEAP_SEED = HEAP_INTERVAL + 16;
    /// Set once a thread has waited for a parcel in vain, until one is free again.
    HEAP_STARVED = HEAP_INTERVAL + 64;

    /// A word for each parcel, which is 1 from when a thread takes it until perftap has read it.
    PARCEL_FLAGS = HEAP_INTERVAL + 2048;
    PARCEL_COUNT = 256;

    /// How to get from a frame to its caller: pairs of a return address and a rule, which perftap adds.
    RULES = HEAP_INTERVAL + 4096;
    RULE_COUNT = 1 << 18;
    /// How far from its place an address may lie.
    RULE_PROBES = 16;
    /// A rule has the frame's size in its low half, then 16 bits for where the frame pointer is saved.
    RULE_ROOT = 1 << 48;
    RULE_FROM_FP = 1 << 49;
    RULE_FP_SAVED = 1 << 50;
    RULE_FP_LOST = 1 << 51;
    /// Only the full unwinder can go on.
    RULE_COMPLEX = 1 << 52;

    /// The hashes of stacks that perftap has been sent.
    SENT = RULES + RULE_COUNT * 16;
    SENT_BITS = 18;

    /// A parcel holds a stack that is new: return addresses, then the raw bytes that no rule covers.
    PARCELS = SENT + (8 << SENT_BITS);
    PARCEL_SIZE = 320 << 10;
    PARCEL_FRAME_COUNT = 0;
    /// 1 if the last return address is in the root.
    PARCEL_IS_WHOLE = 8;
    /// The registers in the frame of the last return address, and how much was copied from there.
    PARCEL_SP = 16;
    PARCEL_FP = 24;
    PARCEL_BYTE_COUNT = 32;
    PARCEL_FRAMES = 64;
    MOST_FRAMES = 8000;
    HEAP_END = PARCELS + PARCEL_COUNT * PARCEL_SIZE;

    /// A message's second word is an address above 16 bits: a detail, then one of these kinds.
    /// They lie above the sites that the agent reports by itself.
    MESSAGE_FREE = 8;
    /// The block is given to `realloc`. It ends with the thread's next `MOVED`, unless that failed.
    MESSAGE_MOVING = 9;
    MESSAGE_MOVED = 10;
    /// From here on, a second event holds the size and the hash of the stack.
    MESSAGE_UNMAP = 11;
    MESSAGE_ALLOCATE = 12;
    MESSAGE_MAP = 13;
    MESSAGE_REMAP = 14;
    /// The range is given to `mremap`; otherwise like `MOVING`.
    MESSAGE_REMAPPING = 15;
    /// A flag on the kind: the detail is the number of a parcel.
    MESSAGE_HAS_PARCEL = 0x80;
    /// Otherwise this detail says that none was free, and a return address stands in the hash's place.
    DETAIL_ONLY_CALLER = 1;

    /// What a detoured function does, in the low byte of its shape.
    ROLE_ALLOCATE = 1;
    /// It stores the block through its first argument, and returns 0.
    ROLE_ALLOCATE_INTO = 2;
    ROLE_REALLOCATE = 3;
    ROLE_FREE = 4;
    ROLE_MAP = 5;
    ROLE_UNMAP = 6;
    ROLE_REMAP = 7;
    /// The next three bytes are the indices of the arguments with the size, a factor, and the block.
    NO_ARGUMENT = 7;
}
