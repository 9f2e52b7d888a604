//! The parsers of perf maps and jitdumps, on whole, cut and damaged input.

use perftap_runtimes::jit::{Clocks, Jitdump, parse_perf_map};
use perftap_runtimes::{SymbolFormatter, by_name};
use perftap_stacks::{CodeChange, CodeEvent};

const MAP: &str = "1000 20 JS:*f\u{e9} file:///a%20b.js:1:2\n0x2000 0x8 py::g:/b.py\nno entry\n\
                   3000 10 int a.B.c(long)\nffffffffffffffff ff void [A] B::C()\n";

fn dump() -> Vec<u8> {
    let record = |id: u64, time: u64, words: &[u64], text: &[u8]| {
        let size = (16 + 8 * words.len() + text.len()) as u64;
        let words = [&[id | size << 32, time], words].concat();
        [words.iter().flat_map(|it| it.to_ne_bytes()).collect(), text.to_vec()].concat()
    };
    [
        [0x4a69_5444, 1, 40, 62, 0, 7, 0, 0, 0, 0].map(u32::to_ne_bytes).concat(),
        record(2, 4, &[0x1000, 1, 0x1004, 12], b"a.c\0"),
        record(0, 5, &[7, 0x1000, 0x1000, 16, 1], b"f\0code"),
        record(9, 6, &[], b"of a later version"),
        record(1, 7, &[7, 0x2000, 0x1000, 0x2000, 16, 1], b""),
    ]
    .concat()
}

fn clocks() -> Clocks {
    Clocks { now: 10, ticks: 30, tick_length: 0.3, ..Clocks::default() }
}

#[test]
fn a_file_reads_the_same_wherever_it_is_cut() {
    let (whole, _) = parse_perf_map(MAP.as_bytes(), &SymbolFormatter(None)).unwrap();
    assert_eq!(
        whole.iter().map(|it| it.range.start).collect::<Vec<_>>(),
        [0x1000, 0x2000, 0x3000, u64::MAX]
    );
    for cut in 0..MAP.len() {
        let (first, used) = parse_perf_map(&MAP.as_bytes()[..cut], &SymbolFormatter(None)).unwrap();
        assert_eq!(
            [first, parse_perf_map(&MAP.as_bytes()[used..], &SymbolFormatter(None)).unwrap().0]
                .concat(),
            whole
        );
    }

    let bytes = dump();
    let (whole, _) = Jitdump::default().parse(&bytes, &SymbolFormatter(None), &clocks()).unwrap();
    let [CodeEvent { time: 5, change: CodeChange::Loaded(code) }, moved] = &whole[..] else {
        panic!("{whole:?}")
    };
    assert_eq!(
        (&*code.name, code.range.clone(), code.lines[0].0, code.lines[0].1.line),
        ("f", 0x1000..0x1010, 4, 12)
    );
    assert_eq!(
        *moved,
        CodeEvent { time: 7, change: CodeChange::Moved { from: 0x1000, to: 0x2000 } }
    );
    for cut in 0..bytes.len() {
        let mut parser = Jitdump::default();
        let (first, used) = parser.parse(&bytes[..cut], &SymbolFormatter(None), &clocks()).unwrap();
        assert_eq!(
            [first, parser.parse(&bytes[used..], &SymbolFormatter(None), &clocks()).unwrap().0]
                .concat(),
            whole
        );
    }
}

#[test]
fn damage_costs_entries_and_never_a_panic() {
    let mut random = fastrand::Rng::with_seed(11);
    let (mut refused, mut read) = (0, 0);
    for _ in 0..20_000 {
        let names = SymbolFormatter([None, by_name("JVM"), by_name(".NET")][random.usize(..3)]);
        let [map, dump] = [MAP.as_bytes().to_vec(), dump()].map(|mut bytes| {
            for _ in 0..random.usize(1..6) {
                let at = random.usize(..bytes.len());
                bytes[at] = [0, 0xff, b':', b' ', b'%', random.u8(..)][random.usize(..6)];
            }
            bytes
        });
        assert!(parse_perf_map(&map, &names).unwrap().1 <= map.len());
        match Jitdump::default().parse(&dump, &names, &clocks()) {
            Ok((events, used)) => read += usize::from(!events.is_empty() && used == dump.len()),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 1000 && read > 1000, "{refused} refused, {read} read");
}
