//! Runs perftap beside its peers, and prints a table of figures and ratios.
//!
//! `sudo -E cargo bench -p perftap --bench peers [-- SECTION…]`, on a machine that does nothing
//! else.

mod bench;
mod concurrency;
mod fleet;
mod machine;
#[path = "../../tests/reading/made_up_hosts.rs"]
mod made_up_hosts;
mod managed;
mod memory;
mod reading;
mod replay;
mod runtimes;
mod sampling;
mod shares;
mod trace;

use bench::Bench;

type Section = (&'static str, fn(&Bench));

const SECTIONS: &[Section] = &[
    ("overhead", sampling::overhead),
    ("ptrace", sampling::ptrace),
    ("compiler", sampling::compiler),
    ("redis", sampling::redis),
    ("shares", shares::run),
    ("runtimes", runtimes::run),
    ("semaphore", concurrency::semaphore),
    ("postgres", concurrency::postgres),
    ("trace", trace::run),
    ("browser", reading::browser),
    ("reading", reading::run),
    ("calls", reading::calls),
    ("exports", reading::exports),
    ("memory", memory::run),
    ("dotnet", managed::dotnet),
    ("heaps", managed::heaps),
    ("history", machine::mixed_load),
    ("churn", machine::churn),
    ("replay", replay::run),
    ("push", fleet::push),
    ("fleet", fleet::compare),
];

fn main() {
    if let Ok(rate) = std::env::var(replay::VARIABLE) {
        return replay::replay(rate.parse().unwrap());
    }
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let names: Vec<&str> = SECTIONS.iter().map(|section| section.0).collect();
    assert!(wanted.iter().all(|it| names.contains(&it.as_str())), "the sections are {names:?}");
    assert!(
        rustix::process::geteuid().is_root(),
        "the benchmark needs root, for the eBPF collector"
    );
    let bench = Bench::new();
    println!("| what | figure | target | |\n|---|---|---|---|");
    for (name, run) in SECTIONS {
        if wanted.is_empty() || wanted.iter().any(|it| it == name) {
            run(&bench);
        }
    }
}
