//! The views that need files from outside the recording: `source` and `asm`.

use std::fs::File;
use std::time::{Duration, UNIX_EPOCH};

use perftap_format::*;
use serde_json::{Value, json};

use crate::recording::{MS, Recording};
use crate::{Folder, stdout, tool};

const SOURCE: &str = "int x;\r\nvoid work() {\r\n\tx++;\r\n\tleaf();\r\n}\r\n";
/// The checksum of `SOURCE`.
const MD5: u128 = 0x8d0a8c910c323126e5c754072336303e;
const BUILT: u64 = 1_000_000;
const START: u64 = 0x401000;

/// `work` runs for 3 ms at its first instruction, and for 2 ms in the call that follows.
fn record(folder: &Folder, source: &str, md5: Option<u128>) {
    let mut it = Recording::new();
    let thread = it.app();
    let path = folder.path("program").display().to_string();
    let module = it.writer.module(Module {
        path,
        build_id: vec![0xab; 8],
        kind: ModuleKind::Elf,
        modified: BUILT,
    });
    let file = it.writer.file(SourceFile { path: source.into(), md5: md5.map(u128::to_be_bytes) });
    let mut frame = |name: &str, start, size, offset, line| {
        let (extent, source) = (Some(Extent { start, size }), Some(SourceLine { file, line: 2 }));
        let function =
            it.writer.function(Function { module, name: Some(name.into()), extent, source });
        let (frame, _) =
            it.writer.frame(Frame { module, address: start + offset, found: Found::ByTable });
        it.writer.name(FrameName {
            frame,
            calls: vec![Call { function, at: Some(SourceLine { file, line }) }],
        });
        frame
    };
    let (first, call) = (frame("work", START, 9, 0, 3), frame("work", START, 9, 7, 4));
    let leaf = frame("leaf", START + 9, 1, 0, 9);
    for (frames, weight) in [(&[first][..], 3 * MS), (&[call, leaf], 2 * MS)] {
        let stack =
            frames.iter().fold(StackId::WHOLE, |parent, &frame| it.writer.stack(parent, frame));
        it.writer.sample(Sample { time: 0, thread, stack, weight, cpu: 0 });
    }
    folder.write("run.perftap", it.end(5));
}

fn columns(report: &Value, keys: &[&str]) -> Value {
    let row = |row: &Value| keys.iter().map(|key| row[key].clone()).collect::<Value>();
    report["rows"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn source_is_found_in_a_moved_tree_and_checked_by_its_checksum() {
    let folder = Folder::new();
    record(&folder, "/build/src/work.c", Some(MD5));
    let missing = folder.json("report --view source");
    assert_eq!(columns(&missing, &["line", "text"]), json!([[3, null], [4, null]]));
    assert!(missing["advice"][0].as_str().unwrap().contains("--source-path"));

    std::fs::create_dir(folder.path("src")).unwrap();
    folder.write("src/work.c", SOURCE);
    assert_eq!(
        columns(
            &folder.json("report --view source --source-path ."),
            &["line", "self", "total", "text", "changed"]
        ),
        json!([
            [2, 0, 0, "void work() {", false],
            [3, 3 * MS, 3 * MS, "    x++;", false],
            [4, 0, 2 * MS, "    leaf();", false],
            [5, 0, 0, "}", false],
        ])
    );
    folder.write("src/work.c", format!("// more\n{SOURCE}"));
    assert!(
        folder.run("report --view source --source-path .").contains("has changed since the build")
    );
}

#[test]
fn source_without_a_checksum_is_checked_by_its_time() {
    let folder = Folder::new();
    folder.write("work.c", SOURCE);
    record(&folder, folder.path("work.c").to_str().unwrap(), None);
    for (modified, changed) in [(BUILT, false), (BUILT + 1, true)] {
        File::open(folder.path("work.c"))
            .unwrap()
            .set_modified(UNIX_EPOCH + Duration::from_secs(modified))
            .unwrap();
        assert_eq!(folder.json("report --view source")["rows"][0]["changed"], changed);
    }
}

#[test]
fn asm_shows_the_recorded_build_and_refuses_another() {
    let Some(gcc) = tool("gcc") else { return };
    let folder = Folder::new();
    folder.write("program.s", ".globl _start\n_start: add $1, %eax\ncall leaf\nret\nleaf: ret\n");
    let build = |output: &str, id: &str| {
        let options = format!(
            "-nostdlib -static -Wl,-Ttext={START:#x},--build-id=0x{} program.s -o {output}",
            id.repeat(8)
        );
        stdout(&mut folder.command(&gcc, &options));
    };
    build("program", "ab");
    record(&folder, "work.c", None);
    let expected = json!([
        ["0x401000", 3 * MS, 3 * MS, 3, "add     eax, 1"],
        ["0x401003", 0, 2 * MS, 4, "call    0x401009 <leaf>"],
        ["0x401008", 0, 0, null, "ret"],
    ]);
    let listing = |options: &str| {
        let report = folder.json(&format!("report --view asm --function work {options}"));
        columns(&report, &["address", "self", "total", "line", "text"])
    };
    assert_eq!(listing(""), expected);

    std::fs::create_dir(folder.path("kept")).unwrap();
    build("kept/program", "ab");
    build("program", "cd");
    assert!(folder.fail("report --view asm").contains("another build"));
    assert_eq!(listing("--symbol-path kept"), expected);
}
