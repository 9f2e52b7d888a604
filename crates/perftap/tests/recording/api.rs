//! Switches, marks and spans from inside a program.

use crate::support::*;

fn build(lab: &Lab) {
    lab.build(&format!(
        "annotated.c -o annotated -I{}/../perftap-api/include",
        env!("CARGO_MANIFEST_DIR")
    ));
}

fn texts(lab: &Lab) -> Vec<String> {
    lab.rows("marks").iter().filter_map(|row| Some(row["text"].as_str()?.to_owned())).collect()
}

#[track_caller]
fn assert_switches_were_obeyed(lab: &Lab, truth: &Finished) {
    let profile = lab.profile("out");
    profile.assert_time("seen", truth.figure("seen"));
    profile.assert_time("named", truth.figure("named"));
    profile.assert_time("annotated", truth.figure("seen") + truth.figure("named"));
    assert_eq!(profile.under("unseen"), 0);
    assert!(lab.rows("threads").iter().any(|row| row["name"] == "indexer"));
    let texts = texts(lab);
    assert!(texts.contains(&"kept".into()) && !texts.contains(&"dropped".into()), "{texts:?}");
}

on_tiers! { ebpf, perf, plain_user, ptrace;
    fn a_launched_program_switches_its_own_collection(lab) {
        build(lab);
        let (_, truth) = lab.record("--paused -- ./annotated");
        assert_switches_were_obeyed(lab, &truth);
    }
}

on_tiers! {
    fn so_does_an_attached_one_of_another_user_in_a_container(lab) {
        needs!(root);
        needs!(lab.as_nobody("unshare -Urm true").run().status == Some(0), "user namespaces");
        build(lab);
        let mut container = lab.as_nobody("unshare -Urmpf --kill-child ./annotated").start().ready();
        let mut recorder = lab.begin_recording(&format!("--paused -p {}", container.pid));
        let truth = container.finish();
        recorder.finish().succeeded();
        assert_switches_were_obeyed(lab, &truth);
    }
}

on_tiers! {
    fn spans_line_up_with_the_samples_even_in_a_time_namespace(lab) {
        needs!(root);
        build(lab);
        for (around_perftap, around_program) in [("", ""), ("", "unshare -fT --monotonic 5000"), ("unshare -fT --monotonic 5000", "")] {
            lab.command(&format!("{around_perftap} ./perftap record -o out -- {around_program} ./annotated spans")).ok();
            assert_eq!(texts(lab).len(), 7);
            for (round, function) in ["even", "odd"].into_iter().cycle().take(6).enumerate() {
                let span = format!("round {round}");
                let folded = lab.perftap("export out --format folded --metric samples").args(["--from", &span, "--to", &span]).ok();
                let count = |name: &str| folded.figures().filter(|it| it.0.contains(name)).map(|it| it.1).sum::<u64>();
                assert!(count("") >= 25 && count(function) * 100 >= count("") * 95, "{span}: {}", folded.stdout);
            }
        }
    }
}

on_tiers! { perf;
    fn a_program_launched_into_a_background_session_is_heard(lab) {
        build(lab);
        lab.perftap("start -o out").ok();
        lab.perftap("launch -- ./annotated spans").ok();
        lab.stop();
        assert_eq!(texts(lab).last().unwrap(), "last");
    }
}
