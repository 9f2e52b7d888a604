//! Pause, resume, marks and spans from inside a program.

use crate::support::*;

fn build(env: &TestEnv) {
    env.build(&format!(
        "annotated.c -o annotated -I{}/../perftap-api/include",
        env!("CARGO_MANIFEST_DIR")
    ));
}

fn texts(env: &TestEnv) -> Vec<String> {
    env.rows("marks").iter().filter_map(|row| Some(row["text"].as_str()?.to_owned())).collect()
}

#[track_caller]
fn assert_pauses_were_obeyed(env: &TestEnv, truth: &Finished) {
    let profile = env.profile("out");
    profile.assert_time("seen", truth.figure("seen"));
    profile.assert_time("named", truth.figure("named"));
    profile.assert_time("annotated", truth.figure("seen") + truth.figure("named"));
    assert_eq!(profile.under("unseen"), 0);
    assert!(env.rows("threads").iter().any(|row| row["name"] == "indexer"));
    let texts = texts(env);
    assert!(texts.contains(&"kept".into()) && !texts.contains(&"dropped".into()), "{texts:?}");
}

on_collectors! { ebpf, perf, plain_user, ptrace;
    fn a_launched_program_pauses_and_resumes_its_own_collection(env) {
        build(env);
        let (_, truth) = env.record("--paused -- ./annotated");
        assert_pauses_were_obeyed(env, &truth);
    }
}

on_collectors! {
    fn an_attached_program_of_another_user_in_a_container_pauses_itself(env) {
        needs!(root);
        needs!(env.as_nobody("unshare -Urm true").run().status == Some(0), "user namespaces");
        build(env);
        let mut container =
            env.as_nobody("unshare -Urmpf --kill-child ./annotated").start().ready();
        let mut recorder = env.begin_recording(&format!("--paused -p {}", container.pid));
        let truth = container.finish();
        recorder.finish().succeeded();
        assert_pauses_were_obeyed(env, &truth);
    }
}

on_collectors! {
    fn spans_line_up_with_the_samples_even_in_a_time_namespace(env) {
        needs!(root);
        build(env);
        for (around_perftap, around_program) in
            [("", ""), ("", "unshare -fT --monotonic 5000"), ("unshare -fT --monotonic 5000", "")]
        {
            env.command(&format!(
                "{around_perftap} ./perftap record -o out -- {around_program} ./annotated spans"
            ))
            .ok();
            assert_eq!(texts(env).len(), 7);
            for (round, function) in ["even", "odd"].into_iter().cycle().take(6).enumerate() {
                let span = format!("round {round}");
                let folded = env
                    .perftap("export out --format folded --metric samples")
                    .args(["--from", &span, "--to", &span])
                    .ok();
                let count = |name: &str| {
                    folded.figures().filter(|it| it.0.contains(name)).map(|it| it.1).sum::<u64>()
                };
                assert!(
                    count("") >= 25 && count(function) * 100 >= count("") * 95,
                    "{span}: {}",
                    folded.stdout
                );
            }
        }
    }
}

on_collectors! { perf;
    fn api_calls_reach_a_background_session_from_a_launched_program(env) {
        build(env);
        env.perftap("start -o out").ok();
        env.perftap("launch -- ./annotated spans").ok();
        env.stop();
        assert_eq!(texts(env).last().unwrap(), "last");
    }
}
