//! What managed runtimes write.

#[path = "../../crates/perftap-runtimes/tests/eventpipe.rs"]
#[allow(unused, reason = "only the tests' example is needed")]
mod stream;

/// A name in the manner of each runtime, in the order of `shared::runtime`.
const NAMES: [&str; 5] = [
    "instance void [App] Shop.Cart`1[System.__Canon]::Add(!0)[OptimizedTier1]",
    "int shop.Cart.add(java.lang.String, int[])",
    "JS:*add file:///app/cart.js:12:3",
    "py::Cart.add:/app/cart.py",
    "stub<12> Call",
];

pub fn perf_maps() -> Vec<Vec<u8>> {
    let map = |(runtime, name): (u8, _)| {
        [vec![runtime], format!("1000 40 {name}\n0x1020 0x40 Interpreter\n1000 8 {name}\n").into()]
    };
    (0..).zip(NAMES).map(|it| map(it).concat()).collect()
}

pub fn jitdumps() -> Vec<Vec<u8>> {
    let words = |words: &[u64]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let record = |kind: u64, body: &[Vec<u8>]| {
        let body = body.concat();
        [words(&[kind | (16 + body.len() as u64) << 32, 1000 * kind]), body].concat()
    };
    let dump = |(runtime, name): (u8, _)| {
        let parts = [
            vec![runtime, 128],
            words(&[0x1_4a69_5444, 40, 0, 0, 0]),
            record(2, &[words(&[0x1000, 1, 0x1048, 12]), b"cart.js\0".into()]),
            record(
                0,
                &[words(&[7, 0x1000, 0x1000, 16, 1]), format!("{name}\0").into(), vec![0x55; 16]],
            ),
            record(1, &[words(&[7, 0x2000, 0x1000, 0x2000, 16, 1])]),
        ];
        parts.concat()
    };
    (0..).zip(NAMES).map(dump).collect()
}

pub fn streams() -> Vec<Vec<u8>> {
    [0, 255].map(|size| [vec![size], stream::example().bytes].concat()).into()
}
