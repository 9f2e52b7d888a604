//! A recording that is large enough for an index, and for exports that are written in parts.

use perftap_format::{Interval, Onset, Sample, State, WaitCategory, Waker};
use perftap_report::proto::otlp::ExportProfilesServiceRequest;
use prost::Message;

use crate::Folder;
use crate::recording::{MS, Recording};
use crate::simulation::bare;

const THREADS: u64 = 4;
const ROUNDS: u64 = 800_000;

/// In each round of 4 ms, each thread runs for 1 ms and then waits for 3.
fn recording() -> Folder {
    let mut it = Recording::concurrency();
    let (process, stack) = (it.process(10, "app"), it.stack(&["main", "serve"]));
    let threads = [10, 11, 12, 13].map(|tid| it.thread(process, tid, "worker"));
    let (wait, timer) =
        (it.writer.wait(bare(WaitCategory::Io, stack)), it.writer.waker(Waker::Timer));
    for round in 0..ROUNDS {
        for thread in threads {
            let waiting = State::Waiting { wait, waker: Some(timer) };
            for (start, end, state) in [(0, 1, State::Running { cpu: thread.0 }), (1, 4, waiting)] {
                let [start, end] = [start, end].map(|time| (4 * round + time) * MS);
                it.writer.interval(Interval { start, end, thread, state, onset: Onset::Seen });
            }
            it.writer.sample(Sample {
                time: 4 * round * MS,
                thread,
                stack,
                weight: MS,
                cpu: thread.0,
            });
        }
        if round % 5000 == 0 {
            it.writer.flush().unwrap();
        }
    }
    Folder::with(it.end(4 * ROUNDS))
}

#[test]
fn each_command_has_the_exact_totals() {
    let folder = recording();
    let waits = THREADS * ROUNDS;
    for (options, total, count) in [
        ("", 3 * waits, waits),
        ("--metric cpu", waits, waits),
        ("--view blocking --from 1001.002s --to 3001s", THREADS * 1_499_999, THREADS * 500_000),
        ("--view threads --tid 11", 3 * ROUNDS, ROUNDS),
    ] {
        let report = folder.json(&format!("report run.perftap {options}"));
        assert_eq!([&report["total"], &report["samples"]], [total * MS, count], "{options}");
    }
    let what_if = folder.json("report run.perftap --view what-if");
    assert!(what_if["advice"].to_string().contains("was replayed"), "{what_if}");
    let cores = folder.json("report run.perftap --view cores --from 1000s --to 2000s");
    assert_eq!(cores["cores"][0]["switches"], 250_000);

    folder.run("export run.perftap --format otlp -o out");
    let request =
        ExportProfilesServiceRequest::decode(&std::fs::read(folder.path("out")).unwrap()[..])
            .unwrap();
    let profiles = request.resource_profiles.iter().flat_map(|it| &it.scope_profiles[0].profiles);
    let mut values =
        Vec::from_iter(profiles.flat_map(|it| &it.samples).map(|it| it.values[0] as u64));
    values.sort_unstable();
    // Each interval of 10 s has a profile of each type.
    let [cpu, blocked] = [10_000, 30_000].map(|time| vec![time * MS; ROUNDS as usize / 2500]);
    assert_eq!(values, [cpu, blocked].concat());
    assert!(
        request.resource_profiles.len() > 1 && request.dictionary.unwrap().stack_table.len() == 3
    );
}
