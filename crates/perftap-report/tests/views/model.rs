//! How definitions become functions and stacks.

use perftap_format::*;
use perftap_report::{Profile, views};

use crate::recording::{MS, Recording, shop};
use crate::{ALL, folded, load, rows, whole};

#[test]
fn functions_of_one_name_merge_unless_their_files_differ() {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..8, "helper@a.c:1");
    it.run(thread, 8..12, "helper@b.c:1");
    it.run(thread, 12..14, "solve@a.c:21");
    it.run(thread, 14..15, "solve");
    let profile = load(it.end(15));
    let selection = whole(&profile);
    assert_eq!(
        rows(&views::functions(&selection, ALL), "function file self"),
        ["helper a.c 8", "helper b.c 4", "solve a.c 3"]
    );
    assert_eq!(folded(&selection), ["app;helper@a.c 8", "app;helper@b.c 4", "app;solve 3"]);
}

#[test]
fn unnamed_code_shows_its_offset_and_later_names_replace_earlier_ones() {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..2, "?");
    it.run(thread, 2..3, "");
    // The same file, defined a second time.
    let file = Module {
        path: "/opt/app".into(),
        build_id: vec![0; 20],
        kind: ModuleKind::Elf,
        modified: 0,
    };
    let module = it.writer.module(file);
    for (address, names) in [(0x77, &[][..]), (0x88, &["early", "late"])] {
        let (frame, _) = it.writer.frame(Frame { module, address, found: Found::ByFramePointer });
        let stack = it.writer.stack(StackId::WHOLE, frame);
        it.writer.sample(Sample { time: 0, thread, stack, weight: 4 * MS, cpu: 0 });
        for &name in names {
            it.writer.flush().unwrap();
            let function = it.writer.function(Function {
                module,
                name: Some(name.into()),
                extent: None,
                source: None,
            });
            it.writer.name(FrameName { frame, calls: vec![Call { function, at: None }] });
        }
    }
    let profile = load(it.end(3));
    let selection = whole(&profile);
    assert_eq!(
        folded(&selection),
        ["app;[no stack] 1", "app;app+0x1000 2", "app;app+0x77 4", "app;late 4"]
    );
    assert_eq!(rows(&views::modules(&selection, ALL), "module self"), ["app 10", "[no stack] 1"]);
    let quality = &selection.quality;
    assert_eq!(
        [quality.unnamed, quality.by_frame_pointer, quality.truncated],
        [6 * MS, 8 * MS, MS]
    );
}

#[test]
fn a_recording_cut_at_any_byte_opens_as_partial() {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..5, "main");
    it.writer.flush().unwrap();
    let first_chunk = it.writer.bytes_written() as usize;
    it.run(thread, 5..9, "main");
    let bytes = it.end(9);
    for length in 12..bytes.len() {
        let profile = Profile::load(&bytes[..length]).unwrap();
        let head = views::summary(&whole(&profile), ALL).header;
        assert_eq!(head.samples, if length < first_chunk { 0 } else { 5 });
        assert!(head.warnings()[0].starts_with("The recording is partial"));
    }
    assert_eq!(load(shop()).partial, None);
}

#[test]
fn very_deep_stacks_need_no_deep_recursion() {
    const DEPTH: usize = 8192;
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..2, &"ping pong ".repeat(DEPTH / 2));
    let profile = load(it.end(2));
    let check = || {
        let selection = whole(&profile);
        assert_eq!(
            rows(&views::functions(&selection, ALL), "function self total"),
            ["pong 2 2", "ping 0 2"]
        );
        assert_eq!(views::calltree(&selection, ALL).tables[0].rows, DEPTH + 1);
        assert_eq!(views::inverted(&selection, ALL).unwrap().tables[0].rows, DEPTH);
        assert_eq!(folded(&selection)[0].split(';').count(), DEPTH + 1);
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(128 << 10).spawn_scoped(scope, check).unwrap();
    });
}

#[test]
fn a_failure_of_the_input_is_an_error() {
    struct Failing;
    impl std::io::Read for Failing {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            Err(std::io::Error::other("the disk is gone"))
        }
    }
    let error = Profile::load(std::io::Read::chain(&shop()[..], Failing)).err().unwrap();
    assert_eq!(error.to_string(), "the disk is gone");
}

#[test]
fn json_escapes_the_delete_character() {
    let mut it = Recording::new();
    let thread = it.app();
    it.run(thread, 0..1, "a\x7fb");
    let (profile, mut json) = (load(it.end(1)), Vec::new());
    perftap_report::render::json(&views::functions(&whole(&profile), ALL), &mut json).unwrap();
    assert!(String::from_utf8(json).unwrap().contains(r#""a\u007fb""#));
}

#[test]
fn each_frame_has_the_kind_of_its_module() {
    use perftap_report::model::FrameKind::*;
    use perftap_report::model::{LabelKind, PseudoFrame};

    let kinds = [
        ("/opt/app!main", Native),
        // An assembly's precompiled code is in its file.
        ("/opt/Ready.dll!Run", Native),
        ("[kernel]!copy", Kernel),
        ("App.dll!Main", Compiled),
        ("[java]!a.B.parse", Compiled),
        ("[jit]!stub", Compiled),
        ("[python]!parse", Interpreted),
        ("[types]!new Order", Label(LabelKind::Type)),
        ("[labels]!getpid", Label(LabelKind::Other)),
    ];
    let mut it = Recording::new();
    it.stack(&kinds.map(|it| it.0));
    let code = load(it.end(1)).code;
    for (call, kind) in kinds {
        let key = code.functions_named(call.split_once('!').unwrap().1)[0];
        assert_eq!(code.kind(key), kind, "{call}");
    }
    assert_eq!(code.kind(PseudoFrame::KernelUnsampled.function()), Kernel);
    assert_eq!(code.kind(PseudoFrame::Lost.function()), Label(LabelKind::Other));
}
