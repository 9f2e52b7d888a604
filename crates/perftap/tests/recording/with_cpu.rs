//! The sampler and the agent in one session.

use crate::support::*;

/// Records `long_lived.c`, and checks the samples.
fn record(env: &TestEnv, options: &str) {
    env.build("long_lived.c -o long");
    let (_, truth) = env.record(&format!("--with-cpu {options} -- ./long"));
    let cpu = env.profile("out --metric cpu");
    cpu.assert_split(&truth, &["seventy", "thirty"]);
    // The workload's clock counts its time in the kernel, of which a plain user gets no stacks.
    cpu.assert_time_near(
        cpu.under("main;rounds") + cpu.under("[kernel, not sampled]"),
        truth.figure("seventy") + truth.figure("thirty"),
        3,
    );
}

on_collectors! { all;
    fn a_trace_has_samples_and_exact_calls(env) {
        record(env, "--mode trace --rate 1500");
        let calls = env.profile("out --metric calls");
        assert_eq!(["main;rounds;seventy", "main;rounds;leak;malloc"].map(|it| calls.weight(|stack| stack.join(";").ends_with(it))), [100, 100]);
    }
}

on_collectors! { all;
    fn a_heap_recording_has_samples_and_exact_bytes(env) {
        record(env, "--mode memory");
        assert_eq!(env.profile("out --metric live-bytes").under("main;rounds;leak"), 10_000);
    }
}

on_collectors! { all;
    fn the_time_in_probes_has_a_name_and_no_guessed_caller(env) {
        let source = "void leaf(void) {}\nint main(void) { for (int left = 3000000; left--;) leaf(); }";
        std::fs::write(env.path("calls.c"), source).unwrap();
        env.command("cc -O0 calls.c -o calls").ok();
        env.record("--with-cpu --mode trace --include leaf -- ./calls");
        let cpu = env.profile("out --metric cpu");
        assert!(cpu.under("[perftap agent]") > cpu.under("main"), "{cpu}");
        assert_eq!(cpu.under("[perftap agent]"), cpu.under("[truncated];[perftap agent]"), "{cpu}");
        assert_eq!(cpu.weight_matching("[anonymous]"), 0, "{cpu}");
    }
}

on_collectors! { ebpf;
    fn status_says_how_both_are_sampled(env) {
        env.perftap("start -o out --mode memory --interval 4096 --with-cpu").ok();
        let status = env.perftap("status").ok().stdout;
        env.perftap("stop").ok();
        assert!(status.contains("memory, an allocation about every 4") && status.contains("timer every 1"), "{status}");
    }
}

on_collectors! { ptrace;
    fn the_agent_and_the_ptrace_sampler_are_not_combined(env) {
        let refused = env.perftap("record -o out --mode trace --with-cpu -- true").run();
        assert_eq!(refused.assert_stderr(&["--with-cpu needs perf events"]).status, Some(1));
    }
}
