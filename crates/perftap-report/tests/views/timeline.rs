//! Marks, counters and logged events.

use perftap_report::{Filter, views};

use crate::recording::shop;
use crate::{ALL, load, rows, select, whole};

#[test]
fn marks_spans_and_pauses_are_listed_in_order() {
    let profile = load(shop());
    assert_eq!(
        rows(&views::marks(&whole(&profile)), "time_ns duration_ns kind id tid text"),
        [
            "400 - mark 7 - warm",
            "500 100 span - 11 request",
            "700 - mark - - done",
            "750 50 pause - - "
        ]
    );
    let late = select(
        &profile,
        &Filter { from: Some("550ms".into()), to: Some("done".into()), ..Filter::default() },
    );
    assert_eq!(rows(&views::marks(&late), "text"), ["request", "done"]);
}

#[test]
fn counters_and_events_follow_the_filters() {
    let profile = load(shop());
    let only = |name: &str| {
        select(&profile, &Filter { processes: vec![name.into()], ..Filter::default() })
    };
    let (server, backup) = (only("server"), only("backup"));
    assert_eq!(
        rows(&views::counters(&server, ALL), "time_ns name pid value unit"),
        ["250 memory 10 4096 bytes", "750 memory 10 8192 bytes"]
    );
    let brief = views::counters(&server, views::Detail { brief: true, ..ALL });
    assert_eq!(rows(&brief, "min mean max chart"), ["4096 6144 8192 ▅█"]);
    assert_eq!(
        rows(&views::events(&backup), "time_ns tid name fields"),
        [r#"850 20 fs:open path="/a b" flags=0x42"#]
    );
    assert!(views::counters(&backup, ALL).advice[0].starts_with("There are no readings"));
    assert!(views::events(&server).advice[0].starts_with("There are no events"));
}

#[test]
fn each_bucket_of_the_time_series_holds_the_cost_of_its_time() {
    let profile = load(shop());
    for ignore in [vec![], vec!["main".to_owned()]] {
        let filter = Filter { ignore, ..Filter::default() };
        let (time_series, step) = (select(&profile, &filter).time_series(8), profile.duration / 8);
        for (bucket, costs) in (0..).zip(time_series) {
            let [from, to] = [bucket, bucket + 1].map(|edge| Some(format!("{}ns", edge * step)));
            let total = select(&profile, &Filter { from, to, ..filter.clone() }).total;
            assert!(costs.iter().sum::<u64>().abs_diff(total) < 10, "{bucket}: {costs:?}, {total}");
        }
    }
}
