//! The browser reads a large recording in parts, and gets the answers of one that is read whole.

use perftap_format::index::IndexLimits;
use perftap_format::{Encoder, Extent, Module, Reader};
use perftap_report::Profile;
use perftap_report::views::{Binaries, MachineCode, SourceText, Sources};
use perftap_view::{CodeFinder, Query};
use serde_json::{Value, json};

use crate::Folder;
use crate::recording::{MS, Recording};
use crate::small_blocks::{LENGTH, random_recording};

struct NoFiles;

impl Sources for NoFiles {
    fn candidates(&self, _: &str) -> Vec<SourceText> {
        Vec::new()
    }
}

impl Binaries for NoFiles {
    fn code(&self, _: &Module, _: &[Extent]) -> anyhow::Result<MachineCode> {
        anyhow::bail!("there are no files")
    }
}

impl CodeFinder for NoFiles {
    fn sources<'a>(&'a self, _: &'a Profile) -> Box<dyn Sources + 'a> {
        Box::new(Self)
    }

    fn binaries(&self) -> Box<dyn Binaries + '_> {
        Box::new(Self)
    }
}

/// One recording with an index, `run.perftap` and its copy `base.perftap`, and without, `plain.perftap`.
fn recordings() -> (Folder, perftap_view::Folder) {
    let bytes = random_recording(Recording::concurrency(), true);
    let encode = |unindexed| {
        let limits = IndexLimits { unindexed, block: 100, per_sum: 1, window: 100, calls_size: 1 };
        let mut encoder = Encoder::with_limits(Vec::new(), limits).unwrap();
        Reader::new(&bytes[..]).unwrap().for_each(|it| encoder.write([it.unwrap()]));
        encoder.finish().unwrap()
    };
    let folder = Folder::with(encode(100));
    folder.write("base.perftap", encode(100));
    folder.write("plain.perftap", encode(usize::MAX));
    let served = perftap_view::Folder::new(&folder.path("")).unwrap();
    (folder, served)
}

fn ask(folder: &perftap_view::Folder, file: &str, part: &Value, question: &Value) -> Value {
    let query = json!({ "file": file, "part": part, "question": question });
    let answer = serde_json::from_value::<Query>(query).unwrap().answer(folder, &NoFiles);
    answer.unwrap_or_else(|error| error.to_string().into())
}

fn lanes(from: u64, to: u64, cores: bool, path: bool) -> Value {
    json!({
        "view": "lanes", "period": [from * MS, to * MS], "cores": cores, "path": path,
        "buckets": 200, "first": 0, "rows": 10,
    })
}

#[test]
fn queries_in_any_order_and_at_once_get_exact_answers() {
    let (_files, folder) = recordings();
    let parts = [
        json!({}),
        json!({ "range": [1234 * MS, 18_765 * MS], "metric": "wall" }),
        json!({ "range": [7000 * MS, 8000 * MS] }),
        json!({ "tid": "102", "metric": "blocked" }),
        json!({ "pid": "20", "range": [1000 * MS, 19_000 * MS] }),
    ];
    let report = |name| json!({ "view": "report", "name": name });
    let mut questions = vec![
        json!({ "view": "head" }),
        json!({ "view": "tree", "inverted": false }),
        json!({ "view": "callers", "function": "parse" }),
        lanes(3000, 3400, false, false),
        lanes(12_000, 12_300, false, true),
        lanes(15_000, 15_100, true, false),
    ];
    questions.extend(["functions", "threads", "contention", "wakers"].map(report));
    questions.extend(
        (1..8).map(|it| json!({ "view": "moment", "thread": it % 6, "time": it * 2777 * MS })),
    );
    let all = Vec::from_iter(parts.iter().flat_map(|it| questions.iter().map(move |of| (it, of))));
    std::thread::scope(|scope| {
        for seed in 0..2 {
            let (mut all, folder) = (all.clone(), &folder);
            fastrand::Rng::with_seed(seed).shuffle(&mut all);
            scope.spawn(move || {
                for (part, question) in all {
                    let [seen, wanted] =
                        ["run.perftap", "plain.perftap"].map(|it| ask(folder, it, part, question));
                    assert_eq!(seen, wanted, "{question} of {part}");
                    assert!(seen.is_object() || question["view"] == "moment", "{seen}");
                }
            });
        }
    });
}

#[test]
fn a_chart_of_a_long_time_is_drawn_from_the_index_and_says_so() {
    let (_files, folder) = recordings();
    let [seen, wanted] = ["run.perftap", "plain.perftap"]
        .map(|it| ask(&folder, it, &json!({}), &lanes(0, LENGTH, false, false)));
    assert_eq!(seen["ids"], json!([0, 2, 4, 1, 3, 5]));
    for row in 0..6 {
        let [seen, wanted] = [&seen, &wanted].map(|it| &it["rows"][row]);
        assert!(seen["averagedOver"].as_u64() > Some(50 * MS) && wanted["averagedOver"].is_null());
        let [seen, wanted] = [seen, wanted].map(|row| {
            let running = row["shares"].as_array().unwrap().iter().find(|it| it[0] == "running");
            running.unwrap()[1].as_array().unwrap().iter().flat_map(Value::as_f64).sum::<f64>()
        });
        // Each of the 200 percentages is rounded.
        assert!((seen - wanted).abs() < 100.0, "{seen}, not {wanted}");
    }
    let [seen, wanted] = ["run.perftap", "plain.perftap"].map(|file| {
        let question = json!({ "view": "timeline", "buckets": 100 });
        let timeline = ask(&folder, file, &json!({ "tid": "102" }), &question);
        timeline["rates"].as_array().unwrap().iter().flat_map(|it| it[0].as_f64()).sum::<f64>()
    });
    assert!((seen / wanted - 1.0).abs() < 0.01, "{seen}, not {wanted}");
}

#[test]
fn comparisons_in_both_directions_do_not_wait_for_each_other() {
    let (_files, folder) = recordings();
    let compare = |file, base, part: &Value| {
        let question = json!({ "view": "diff", "base": base, "by": "function", "inclusive": true });
        ask(&folder, file, part, &question)["tables"].take()
    };
    let parts = [json!({}), json!({ "focus": "parse" })];
    let wanted = parts.each_ref().map(|it| compare("plain.perftap", "plain.perftap", it));
    assert!(wanted.iter().all(Value::is_array));
    std::thread::scope(|scope| {
        let [a, b] = ["run.perftap", "base.perftap"];
        for (first, (file, base)) in [(a, b), (b, a), (a, a)].into_iter().enumerate() {
            let (parts, wanted) = (&parts, &wanted);
            scope.spawn(move || {
                for part in (first..first + 10).map(|it| it % 2) {
                    assert_eq!(compare(file, base, &parts[part]), wanted[part]);
                }
            });
        }
    });
}
