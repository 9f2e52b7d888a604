//! Names are escaped in every output, whatever characters they hold.

use perftap_format::*;

use crate::recording::{MS, Recording};
use crate::{Folder, VIEWS, stdout, tool};

/// Invalid UTF-8 is replaced before it reaches a recording, so U+FFFD stands in for it.
const NAME: &str = "=a;b \"c\",'d' <script>&]]> \x1b[31m\r\n\u{9b}\u{202e}\u{fffd}";

fn hostile() -> Folder {
    let mut it = Recording::new();
    let process = it.process(10, NAME);
    let thread = it.thread(process, 10, NAME);
    let stack = it.stack(&["main", &format!("/{NAME}!{NAME}@{NAME}:3")]);
    it.writer.sample(Sample { time: 0, thread, stack, weight: MS, cpu: 0 });
    it.mark(1, None, NAME);
    it.writer.add(Notice { text: NAME.into() });
    let counter = it.writer.counter(Counter { name: NAME.into(), unit: NAME.into(), pid: None });
    it.writer.add(Readings { time: 1, values: vec![(counter, 1.0)] });
    let kind = it.writer.event_type(EventType { name: NAME.into(), fields: vec![NAME.into()] });
    it.writer.add(LoggedEvent {
        time: 1,
        thread,
        kind,
        values: vec![FieldValue::Text(NAME.into())],
    });
    Folder::with(it.end(2))
}

/// Every command that writes tables.
fn reports() -> impl Iterator<Item = String> {
    let diffs =
        ["function", "module", "line"].map(|by| format!("diff run.perftap run.perftap --by {by}"));
    VIEWS.split(' ').map(|view| format!("report --view {view}")).chain(diffs)
}

fn assert_printable(text: &str) {
    assert!(!text.contains(['\x1b', '\u{9b}', '\u{202e}']), "{text:?}");
}

#[test]
fn control_characters_are_escaped_for_the_terminal() {
    let folder = hostile();
    let formats = reports().flat_map(|report| {
        ["text", "csv", "json", "xml"].map(|it| format!("{report} --format {it}"))
    });
    let exports = ["svg", "folded", "firefox", "speedscope"]
        .map(|format| format!("export --format {format}"));
    for command in formats
        .chain(exports)
        .chain(["report --view asm".into(), "vsperfreport /printmarks".into()])
    {
        let output = folder.perftap(&command).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains("script"), "{command}: {text}");
        assert_printable(&text);
    }
}

#[test]
fn json_keeps_names_exactly_and_folded_keeps_the_depth() {
    let folder = hostile();
    assert_eq!(folder.json("report --view functions")["rows"][0]["function"], NAME);
    assert_eq!(folder.json("report --view marks")["rows"][0]["text"], NAME);
    let folded = folder.run("export --format folded");
    assert_eq!((folded.lines().count(), folded.split(';').count()), (1, 3));
}

#[test]
fn csv_cells_are_quoted_and_are_not_formulas() {
    let folder = hostile();
    let mut files: Vec<_> =
        reports().map(|report| folder.run(&format!("{report} --format csv"))).collect();
    let written = folder.run("vsperfreport /summary:all");
    files.extend(written.lines().map(|line| folder.read(line.trim_start_matches("Wrote "))));
    for file in files {
        assert_printable(&file);
        // The reader fails on a row with another number of cells than the first.
        let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(file.as_bytes());
        let rows: Vec<_> = reader.records().map(Result::unwrap).collect();
        let named: Vec<_> = rows.iter().flatten().filter(|cell| cell.contains("a;b")).collect();
        assert!(!named.is_empty(), "{file}");
        assert!(
            named.iter().all(|cell| cell.contains("\"c\",'d' <script>") && !cell.starts_with('=')),
            "{file}"
        );
    }
}

#[test]
fn xml_and_svg_hold_names_as_text() {
    let Some(xmllint) = tool("xmllint") else { return };
    let folder = hostile();
    let query =
        |file: &str, path: &str| stdout(folder.command(&xmllint, "--xpath").args([path, file]));
    let scripts = |file: &str| query(file, "count(//*[local-name()='script'])").trim().to_owned();
    for report in reports() {
        folder.run(&format!("{report} --format xml -o out.xml"));
        assert_eq!(scripts("out.xml"), "0");
    }
    for line in folder.run("vsperfreport /summary:all /xml").lines() {
        assert_eq!(scripts(line.trim_start_matches("Wrote ")), "0");
    }
    folder.run("report --view functions --format xml -o out.xml");
    assert!(
        query("out.xml", "string(//row/@function)")
            .starts_with("=a;b \"c\",'d' <script>&]]> \\u{1b}")
    );
    for graph in ["export", "diff run.perftap run.perftap"] {
        folder.run(&format!("{graph} --format svg -o out.svg"));
        assert_eq!(scripts("out.svg"), "1", "only the graph's own script");
    }
}
