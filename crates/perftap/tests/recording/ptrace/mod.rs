//! The ptrace collector. Many tests of the other collectors run with it too.

mod side_effects;

use crate::support::*;

on_collectors! { ptrace;
    fn it_is_the_fallback_and_says_what_a_better_collector_would_add(env) {
        env.build("split.c -o split");
        let (profile, truth) = env.record("-- ./split 2500 256");
        profile.assert_split(&truth, &["sixty", "thirty", "ten"]);
        profile.assert_complete_stacks();
        let all = ["sixty", "thirty", "ten"].map(|name| truth.figure(name)).iter().sum();
        assert_near(profile.quality("kernel_cpu_ns"), all, 3, &profile);
        profile.assert_time_near(profile.total(), all, 3);
        let seconds = profile.summary["duration_ns"].as_f64().unwrap() / 1e9;
        assert!(
            profile.summary["samples"].as_f64().unwrap() <= 260.0 * seconds,
            "{}",
            profile.summary
        );
        truth.assert_stderr(&["collector: ptrace", "Perf events stop nothing", "PERFMON"]);
    }
}

on_collectors! { ptrace;
    fn time_in_the_kernel_counts_under_its_caller(env) {
        env.build("kernel_half.c -o kernel_half");
        let (profile, truth) = env.record("--rate 1000 -- ./kernel_half");
        profile.assert_split(&truth, &["compute", "read_zeros"]);
        profile.assert_complete_stacks();
    }
}

on_collectors! { ptrace;
    fn short_lived_children_are_sampled_and_named(env) {
        env.build("brief.c -o brief_program_with_a_long_name");
        let (profile, truth) = env.record("-- ./brief_program_with_a_long_name children 20000 40");
        // Some 200 samples fall on them, and it is chance which do.
        profile.assert_time_near(profile.under("brief"), truth.figure("brief"), 20);
        profile.assert_time_near(profile.under("early;brief"), truth.figure("brief") / 2, 30);
        assert_eq!(profile.under("brief_program_with_a_long_name"), profile.total());
    }
}

on_collectors! { ptrace;
    /// The kernel ends most of their time slices in `clock_gettime`, which takes under 1% of their
    /// time.
    fn samples_of_runnable_threads_are_not_biased_to_where_time_slices_end(env) {
        env.build("ptrace/rivals.c -o rivals");
        let (profile, truth) = env.record("-- ./rivals");
        assert!(profile.weight_matching("clock_gettime") * 4 < profile.under("work"), "{profile}");
        assert!(profile.under("work") > truth.figure("cpu") / 2, "{profile}");
    }
}
