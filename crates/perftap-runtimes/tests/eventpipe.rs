//! Streams that are assembled here, as the NetTrace format and the runtime's manifest describe
//! them.

use perftap_format::Generation;
use perftap_runtimes::dotnet::{Decoder, RuntimeEvent, decode};

const RUNTIME: &str = "Microsoft-Windows-DotNETRuntime";

pub(crate) struct Stream {
    pub(crate) bytes: Vec<u8>,
    types: u64,
    sequence: u64,
    time: u64,
}

fn text(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_le_bytes()).collect()
}

fn longs(longs: &[u64]) -> Vec<u8> {
    longs.iter().flat_map(|it| it.to_le_bytes()).collect()
}

fn varint(value: u64) -> Vec<u8> {
    match value {
        ..0x80 => vec![value as u8],
        _ => [vec![value as u8 | 0x80], varint(value >> 7)].concat(),
    }
}

impl Stream {
    fn new() -> Self {
        let bytes = b"Nettrace\x14\0\0\0!FastSerialization.1".into();
        let mut stream = Self { bytes, types: 0, sequence: 0, time: 0 };
        stream.object(
            "Trace",
            &[vec![0; 24], longs(&[1_000_000_000]), words(&[8, 1, 1, 0])].concat(),
        );
        stream.object("StackBlock", &[words(&[1, 1, 16]), longs(&[0x1010, 0x2020])].concat());
        stream
    }

    fn object(&mut self, name: &str, body: &[u8]) {
        self.bytes.extend(
            [vec![5, 5, 1], words(&[2, 2, name.len() as u32]), name.into(), vec![6]].concat(),
        );
        if name != "Trace" {
            self.bytes.extend(words(&[body.len() as u32]));
            self.bytes.resize(self.bytes.len().next_multiple_of(4), 0);
        }
        self.bytes.extend([body, &[6]].concat());
    }

    fn block(&mut self, name: &str, type_id: u64, payload: &[u8]) {
        let fields = [type_id, self.sequence, 7, 0, 7, 1, self.time, payload.len() as u64];
        let header = [vec![20, 0, 1, 0], vec![0; 16], vec![0b1100_1111]].concat();
        self.object(name, &[header, fields.map(varint).concat(), payload.into()].concat());
    }

    fn event_of(&mut self, provider: &str, id: u32, payload: &[Vec<u8>]) {
        (self.types, self.time) = (self.types + 1, self.time + 1000);
        self.block(
            "MetadataBlock",
            0,
            &[words(&[self.types as u32]), text(provider), words(&[id])].concat(),
        );
        self.block("EventBlock", self.types, &payload.concat());
        self.sequence += 1;
    }

    fn event(&mut self, id: u32, payload: &[Vec<u8>]) {
        self.event_of(RUNTIME, id, payload);
    }

    fn allocate(&mut self, class: &str, address: u64) {
        self.event(303, &[vec![0; 14], text(class), longs(&[address, 64, 0])]);
    }

    /// A blocking collection, after which its survivors are in a generation.
    fn collect(&mut self, number: u32, depth: u32, (from, to): (u64, u64), generation: u8) {
        self.event(9, &[words(&[1, number])]);
        self.event(8, &[]);
        self.event(1, &[words(&[number, depth, 0, 0])]);
        self.event(22, &[words(&[0, 1]), vec![0; 2], longs(&[from, to, 64])]);
        self.event(23, &[vec![generation], longs(&[to, 64, 64])]);
        self.event(2, &[words(&[number, depth])]);
        self.event(4, &[longs(&[1, 10, 2, 20, 3, 30, 4, 40])]);
        self.event(7, &[]);
    }
}

/// Three objects, of which the second survives two collections without being promoted in the first.
/// The fuzzer starts from it too.
pub(crate) fn example() -> Stream {
    let mut it = Stream::new();
    it.event(
        143,
        &[
            longs(&[1, 9, 0x1000]),
            words(&[0x40, 0, 0]),
            text("A.B+C"),
            text("Run"),
            text("void ()"),
        ],
    );
    it.allocate("A.Young", 0x8000);
    it.allocate("A.List`1[A.Old]", 0x8040);
    it.collect(1, 0, (0x8040, 0x9000), 0);
    it.allocate("A.Young", 0x8040);
    it.collect(2, 0, (0x9000, 0xa000), 1);
    it.collect(3, 0, (0x100, 0x200), 1);
    it.collect(4, 1, (0x100, 0x200), 2);
    it.event_of(&format!("{RUNTIME}Rundown"), 154, &[longs(&[9, 0, 0]), text("/app/A.dll")]);
    it
}

fn reclaimed(events: &[RuntimeEvent]) -> Vec<(Option<Generation>, Vec<u64>)> {
    let of = |events: &RuntimeEvent| match events {
        RuntimeEvent::Reclaimed { generation, objects, .. } => Some((*generation, objects.clone())),
        _ => None,
    };
    events.iter().filter_map(of).collect()
}

#[test]
fn objects_are_followed_until_a_collection_leaves_them_out() {
    let events = decode(&example().bytes);
    let (young, older) = (Some(Generation::Zero), Some(Generation::One));
    assert_eq!(reclaimed(&events), [(young, vec![1]), (young, vec![3]), (older, vec![2])]);
    let [
        _,
        RuntimeEvent::Allocated(old),
        _,
        RuntimeEvent::Collected(first),
        ..,
        RuntimeEvent::Method(method),
    ] = &events[..]
    else {
        panic!("{events:?}")
    };
    assert_eq!(
        (&*old.class, old.tid, old.size, &*old.stack),
        ("A.List<A.Old>", 7, 64, &[0x1010, 0x2020][..])
    );
    assert_eq!(
        (&first.pauses[..], first.heap_bytes, first.survived_bytes),
        (&[(4000, 11000)][..], 10, 100)
    );
    assert_eq!(
        (&*method.name, &*method.assembly, method.start, method.size),
        ("A.B.C.Run", "/app/A.dll", 0x1000, 0x40)
    );
}

#[test]
fn an_allocation_tick_weighs_the_bytes_since_the_previous_one() {
    for (size, amount) in [(24, 106_000), (90_000, 180_000), (1 << 20, 1 << 20)] {
        let mut stream = Stream::new();
        stream.event(
            10,
            &[vec![0; 10], longs(&[amount, 0]), text("A"), vec![0; 4], longs(&[0x8000, size])],
        );
        let [RuntimeEvent::Allocated(it)] = &decode(&stream.bytes)[..] else { panic!() };
        let weight = size as f64 / (1.0 - (-(size as f64) / f64::from(it.interval)).exp());
        assert!((weight - amount as f64).abs() < 2.0, "{weight}, not {amount}");
    }
}

#[test]
fn after_a_gap_no_object_is_given_a_generation() {
    let mut stream = Stream::new();
    stream.allocate("A", 0x8000);
    stream.sequence += 5;
    stream.collect(2, 0, (0x100, 0x200), 1);
    let events = decode(&stream.bytes);
    assert_eq!(reclaimed(&events), [(None, vec![1])]);
    assert!(
        events
            .iter()
            .any(|it| matches!(it, RuntimeEvent::Notice(text) if text.contains("dropped")))
    );
}

#[test]
fn the_size_of_the_pieces_does_not_matter() {
    let bytes = [example().bytes, vec![1]].concat();
    for size in [1, 7, 100] {
        let (mut decoder, mut events) = (Decoder::default(), Vec::new());
        bytes.chunks(size).for_each(|piece| decoder.feed(piece, &mut events).unwrap());
        assert!(decoder.finish(&mut events));
        assert_eq!(events, decode(&bytes));
    }
}

#[test]
fn a_cut_stream_gives_what_came_before_the_cut() {
    let bytes = example().bytes;
    let of_heap =
        |bytes| decode(bytes).into_iter().filter(|it| it.time().is_some()).collect::<Vec<_>>();
    let whole = of_heap(&bytes);
    for length in (0..bytes.len()).step_by(3) {
        assert!(whole.starts_with(&of_heap(&bytes[..length])), "at {length}");
    }
}

#[test]
fn corrupt_input_gives_valid_events_or_an_error() {
    let (bytes, mut random, mut errors) = (example().bytes, fastrand::Rng::with_seed(11), 0);
    for _ in 0..10_000 {
        let mut damaged = bytes.clone();
        for _ in 0..random.usize(1..6) {
            let (at, value) =
                (random.usize(..bytes.len() - 8), [0, 0xff, random.u8(..)][random.usize(..3)]);
            damaged[at..][..[1, 4, 8][random.usize(..3)]].fill(value);
        }
        errors += usize::from(Decoder::default().feed(&damaged, &mut Vec::new()).is_err());
        for events in decode(&damaged) {
            let RuntimeEvent::Collected(it) = events else { continue };
            assert!(
                it.pauses.iter().all(|&(start, end)| [it.start, start, end, it.end].is_sorted()),
                "{it:?}"
            );
        }
    }
    assert!((1000..9900).contains(&errors), "{errors}");
}

#[test]
fn a_huge_block_is_refused_before_it_is_awaited() {
    let mut bytes = Stream::new().bytes;
    bytes.extend(
        [vec![5, 5, 1], words(&[2, 2, 7]), b"SPBlock\x06".into(), words(&[u32::MAX])].concat(),
    );
    assert!(Decoder::default().feed(&bytes, &mut Vec::new()).is_err());
}
