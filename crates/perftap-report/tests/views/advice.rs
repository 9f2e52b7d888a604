//! Advice is given only where following it can work.

use perftap_format::Weight;
use perftap_report::Profile;
use perftap_report::views::{self, SourceText, Sources};

use crate::recording::Recording;
use crate::{ALL, during, load, whole};

struct NoSources;

impl Sources for NoSources {
    fn candidates(&self, _: &str) -> Vec<SourceText> {
        Vec::new()
    }
}

/// Ten milliseconds on each stack.
fn running(stacks: &[&str]) -> Profile {
    let mut it = Recording::new();
    let thread = it.app();
    for (start, stack) in (0..).step_by(10).zip(stacks) {
        it.run(thread, start..start + 10, stack);
    }
    load(it.end(10 * stacks.len() as u64))
}

#[test]
fn only_a_native_build_without_lines_is_to_be_rebuilt() {
    for (stack, wanted) in [
        ("work", "Build it with -g"),
        ("App.dll!work", "portable PDB"),
        ("[python]!work@app.py:0", "kept no lines"),
        ("[java]!work", "kept no lines"),
        ("[jit]!work", "jitdump"),
        ("/opt/conda/bin/python3.12!work", "the runtime's own code"),
        ("[kernel]!work", "no source lines for the kernel"),
        ("/usr/lib/libc.so.6!work", "debug package"),
        ("main@main.c:3 work", "Other code there has them"),
    ] {
        let profile = running(&[stack]);
        let (selection, work) = (whole(&profile), profile.code.functions_named("work"));
        for report in
            [views::source(&selection, &work, &NoSources, ALL), views::lines(&selection, ALL)]
        {
            let advice = report.advice.join("\n");
            assert!(advice.contains(wanted), "{stack}: {advice}");
            assert_eq!(advice.contains("-g"), stack == "work", "{stack}: {advice}");
        }
    }
}

#[test]
fn a_function_without_cost_in_the_selection_is_not_to_be_rebuilt() {
    let profile = running(&["early@main.c:3", "late@main.c:13"]);
    let early = profile.code.functions_named("early");
    let advice = views::source(&during(&profile, 10, 20), &early, &NoSources, ALL).advice;
    assert!(matches!(&advice[..], [only] if only.contains("no cost here")), "{advice:?}");
}

#[test]
fn more_samples_are_advised_in_ways_that_give_them() {
    let profile = running(&["main", "main"]);
    assert!(views::summary(&whole(&profile), ALL).advice[0].contains("Record for longer"));
    assert!(
        views::summary(&during(&profile, 0, 5), ALL).advice[0].contains("Choose a longer time")
    );
    let mut it = Recording::of("page-faults", Weight::Events, 0);
    let thread = it.app();
    it.run(thread, 0..5, "main");
    let advice = views::summary(&whole(&load(it.end(5))), ALL).advice.join("\n");
    assert!(advice.contains("(--interval)"), "{advice}");
}
