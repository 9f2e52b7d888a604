// What memory mode adds to the layout.

constants! {
    /// Private, and empty in a forked child. A byte for each hash of an address: how many sampled
    /// blocks have it.
    ADDRESS_FILTER = 2 << 20;
    MAX_FILTER_BITS = 18;
    /// The addresses of those blocks, as a hash table.
    BUCKETS = 4 << 20;
    BUCKET_WORDS = 8;
    MAX_BUCKETS = 1 << 16;
    /// For the thread in each of the first slots, its latest stacks.
    STACK_CACHES = 12 << 20;
    CACHED_STACK_SIZE = 1024;
    STACK_CACHE_BITS = 2;
    MAX_STACK_CACHES = 256;

    /// In the private state: one less than the number of bytes in the filter, and of buckets.
    STATE_FILTER_MASK = STATE_HEAP;
    STATE_BUCKET_MASK = STATE_HEAP + 8;
    STATE_STACK_CACHE_COUNT = STATE_HEAP + 16;
    /// The end of the main thread's stack.
    STATE_STACK_TOP = STATE_HEAP + 24;
    /// The kernel maps nothing else within this distance of that.
    MIN_STACK_GAP = 128 << 20;

    /// In the shared memory: the mean number of bytes between samples; 1 for all, 0 for none.
    HEAP_INTERVAL = SHARED_HEAP;
    /// Differs from that of every attach before, and is never 0 while the heap is recorded.
    HEAP_EPOCH = SHARED_HEAP + 8;
    /// Where the hash of a stack starts. It changes when addresses come to mean other code.
    HEAP_SEED = SHARED_HEAP + 16;
    /// An allocation in the pool: the hashes of the stacks that perftap has been sent.
    HEAP_SENT = SHARED_HEAP + 24;
    /// Another: pairs of a return address and the rule that leads to its caller, which perftap adds.
    HEAP_RULES = SHARED_HEAP + 32;
    /// How far from its home a return address may lie.
    RULE_PROBES = 16;
    /// A rule has the frame's size in its low half, then 16 bits for where the frame pointer is saved.
    RULE_ROOT = 1 << 48;
    RULE_FROM_FP = 1 << 49;
    RULE_FP_SAVED = 1 << 50;
    RULE_FP_LOST = 1 << 51;
    /// Only the full unwinder can go on.
    RULE_COMPLEX = 1 << 52;

    /// A message's second word is an address above 16 bits: a detail, then one of these kinds.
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
    /// The details of those with a stack: there was no room for it, and a return address stands in the
    /// hash's place; or it is new, and follows the second event.
    DETAIL_ONLY_CALLER = 1;
    DETAIL_HAS_STACK = 2;

    /// Such a stack, in words: a header, return addresses, then the raw stack that no rule covers.
    STACK_FRAME_COUNT = 0;
    /// 1 if the last return address is in the root.
    STACK_IS_WHOLE = 1;
    /// The registers in the frame of the last return address, and how many words were copied from there.
    STACK_SP = 2;
    STACK_FP = 3;
    STACK_RAW_COUNT = 4;
    /// The shape of the function that was called.
    STACK_SHAPE = 5;
    STACK_FRAMES = 6;
    MAX_FRAMES = 8000;
    MAX_RAW_WORDS = 40_000;

    /// What a detoured function does, in the low byte of its shape.
    ROLE_ALLOCATE = 1;
    /// It stores the block through its first argument, and returns 0.
    ROLE_ALLOCATE_INTO = 2;
    ROLE_REALLOCATE = 3;
    /// It returns a copy of a string.
    ROLE_DUPLICATE = 4;
    /// It changes a block's size in place, and returns the size that the block has then.
    ROLE_RESIZE = 5;
    ROLE_FREE = 6;
    ROLE_MAP = 7;
    ROLE_UNMAP = 8;
    ROLE_REMAP = 9;
    /// The next three bytes are the indices of the arguments with the size, a factor, and the block.
    NO_ARGUMENT = 7;
    /// As the factor: the size counts words.
    IN_WORDS = 6;
}
