//! No object in any view's JSON has a key twice.

use std::collections::HashSet;
use std::fmt;

use perftap_report::{Metric, Profile, View};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::Folder;
use crate::recording::shop;

/// Any JSON value whose objects have distinct keys. `serde_json::Value` would hide a repeated one.
struct Distinct;

impl<'de> Deserialize<'de> for Distinct {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($value:ty)?))*) => {$(
        fn $method<E>(self $(, _: $value)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Distinct {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    accept!(
        visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64)
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some((key, Self)) = fields.next_entry::<String, Self>()? {
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format!("`{key}` is there twice")));
            }
        }
        Ok(self)
    }
}

#[test]
fn every_view_of_every_mode_and_metric_has_distinct_keys() {
    assert!(serde_json::from_str::<Distinct>(r#"[{"a": 1, "a": 2}]"#).is_err());
    let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recording/samples");
    let sample = |mode| std::fs::read(format!("{samples}/{mode}-1.perftap")).unwrap();
    let recordings = ["sample", "concurrency", "trace", "memory"].map(sample);
    let mut checked = HashSet::new();
    for bytes in recordings.into_iter().chain([shop(), managed_heap()]) {
        let metrics = Metric::available(&Profile::load(&bytes[..]).unwrap());
        let folder = Folder::with(bytes);
        let reports = View::ALL.iter().map(|it| format!("report run.perftap --view {}", it.name));
        let diffs = ["function", "module", "line --compare relative"]
            .map(|by| format!("diff run.perftap run.perftap --by {by}"));
        for command in reports.chain(diffs) {
            for metric in &metrics {
                let arguments = format!("{command} --metric {} --format json", metric.name());
                let output = folder.perftap(&arguments).output().unwrap();
                // A view may refuse a recording of another mode.
                assert!(!crate::stderr(&output).contains("twice"), "{arguments}: {output:?}");
                if output.status.success() {
                    serde_json::from_slice::<Distinct>(&output.stdout).expect(&arguments);
                    checked.insert(command.rsplit(' ').next().unwrap().to_owned());
                }
            }
        }
    }
    // `asm` needs the recorded program. Its own tests read its JSON, which the writer checks.
    let missed: Vec<_> =
        View::ALL.iter().map(|it| it.name).filter(|it| !checked.contains(*it)).collect();
    assert_eq!(missed, ["asm"]);
}

/// A recording with one garbage-collected object, and one exception.
fn managed_heap() -> Vec<u8> {
    use perftap_format::*;
    let mut it = crate::recording::Recording::of_agent("memory", "allocation");
    let (thread, stack) = (it.app(), it.stack(&["main", "[types]!new Order"]));
    let mut changes = HeapChanges::new(0);
    changes.push(0, 0, HeapChange::Allocate(Block { thread, stack, size: 24, interval: 1 }));
    it.writer.add(ObjectChanges { changes, generation: None });
    let stack = it.stack(&["main", "[types]!throw Error"]);
    it.writer.add(Throws(vec![Throw { time: 0, thread, stack }]));
    it.end(1)
}

#[test]
fn the_summary_has_the_programs_names_and_their_costs() {
    let summary = Folder::with(shop()).json("report run.perftap");
    assert_eq!(summary["programs"], serde_json::json!(["server", "backup"]));
    assert_eq!(summary["top_programs"][0]["self"], 900_000_000);
}
