//! Trace mode beside uftrace.

use std::fmt::Write;

use crate::bench::{Bench, Target, figure, interleaved_medians, row, seconds};

const CALLS: f64 = 10e6;
const FUNCTIONS: usize = 50_000;

pub fn run(bench: &Bench) {
    bench.run(r#"gcc -O2 "$PERFTAP_CRATE/tests/recording/workloads/trace/rapid.c" -o rapid"#);
    let variants = [
        "",
        "uftrace record -P call -d uftrace.data",
        "rm -f calls.perftap; ./perftap record --mode trace -o calls.perftap --",
    ];
    let each = |prefix: &&str| {
        figure(&bench.run(&format!("{prefix} ./rapid {CALLS}")), "nanoseconds") / CALLS
    };
    let times = interleaved_medians(&variants, 3, each);
    let [theirs, ours] = [1, 2].map(|index| times[index] - times[0]);
    row("Added to a traced call by `uftrace record -P`", theirs, " ns", Target::None);
    row("Added by trace mode", ours, " ns", Target::AtMost(30.0));
    row("That, over uftrace's", ours / theirs, "×", Target::AtMost(0.4));
    let counted = bench.run("./perftap export calls.perftap --format folded --metric calls");
    let counted =
        counted.lines().filter_map(|line| line.split_once(";call ")?.1.parse::<f64>().ok());
    row(
        "Calls recorded, of 10 million",
        100.0 * counted.sum::<f64>() / CALLS,
        "%",
        Target::AtLeast(100.0),
    );
    row(
        "Bytes a call: uftrace",
        figure(&bench.run("cat uftrace.data/*.dat | wc -c"), "") / CALLS,
        "",
        Target::None,
    );
    row("Bytes a call: trace mode", bench.size("calls.perftap") / CALLS, "", Target::AtMost(4.0));

    std::fs::write(bench.path("many.s"), many_functions()).unwrap();
    bench.run("gcc many.s -o many");
    let target = bench.spawn("exec ./many");
    bench.wait_for(&format!("grep -x many /proc/{}/comm", target.pid()));
    bench.run("./perftap start --mode trace -o many.perftap");
    let attach = seconds(|| drop(bench.run(&format!("./perftap attach {}", target.pid()))));
    bench.run("./perftap stop");
    row(
        "Attach to a program of 50,000 functions, and patch them",
        attach,
        " s",
        Target::AtMost(1.0),
    );
    let skipped = bench.run("./perftap report many.perftap --view skipped --format csv");
    row("Of those, skipped", skipped.matches("numbered").count() as f64, "", Target::AtMost(0.0));
}

/// A program that waits for ever. In assembly, since a compiler takes minutes for so many
/// functions.
fn many_functions() -> String {
    let mut text = String::from(".section .note.GNU-stack,\"\",@progbits\n.text\n.globl main\n");
    let names = (0..FUNCTIONS).map(|number| format!("numbered{number}")).chain(["main".into()]);
    for name in names {
        let body = "sub $8, %rsp; .cfi_def_cfa_offset 16; xor %edi, %edi; call pause@PLT; add $1, \
            %eax; add $8, %rsp; .cfi_def_cfa_offset 8; ret";
        writeln!(
            text,
            ".p2align 4; .type {name}, @function; {name}: .cfi_startproc; {body}; \
            .cfi_endproc; .size {name}, .-{name}"
        )
        .unwrap();
    }
    text
}
