//! The ptrace tier. Many tests of the other tiers run on it too.

mod harm;

use crate::support::*;

on_tiers! { ptrace;
    fn it_is_chosen_unasked_and_says_what_a_better_tier_would_add(lab) {
        lab.build("split.c -o split");
        let (profile, truth) = lab.record("-- ./split 2500 256");
        profile.assert_split(&truth, &["sixty", "thirty", "ten"]);
        profile.assert_whole();
        assert_near(profile.total(), profile.quality("kernel_cpu_ns"), 3, &profile);
        let seconds = profile.summary["duration_ns"].as_f64().unwrap() / 1e9;
        assert!(profile.summary["samples"].as_f64().unwrap() <= 260.0 * seconds, "{}", profile.summary);
        truth.says(&["collector: ptrace", "Perf events stop nothing", "PERFMON"]);
    }
}

on_tiers! { ptrace;
    fn time_in_the_kernel_counts_under_its_caller(lab) {
        lab.build("kernel_half.c -o kernel_half");
        let (profile, truth) = lab.record("--rate 1000 -- ./kernel_half");
        profile.assert_split(&truth, &["compute", "read_zeros"]);
        profile.assert_whole();
    }
}

on_tiers! { ptrace;
    fn children_of_a_few_periods_have_their_time_and_their_names(lab) {
        lab.build("brief.c -o brief_program_with_a_long_name");
        let (profile, truth) = lab.record("-- ./brief_program_with_a_long_name children 20000 40");
        // Some 200 samples fall on them, and it is chance which do.
        assert_near(profile.under("brief"), truth.figure("brief"), 20, &profile);
        assert_near(profile.under("early;brief"), truth.figure("brief") / 2, 30, &profile);
        assert_eq!(profile.under("brief_program_with_a_long_name"), profile.total());
    }
}

on_tiers! { ptrace;
    /// The kernel ends most of their turns in `clock_gettime`, which takes under 1% of their time.
    fn threads_that_queue_are_not_blamed_for_where_their_turns_end(lab) {
        lab.build("ptrace/rivals.c -o rivals");
        let (profile, truth) = lab.record("-- ./rivals");
        assert!(profile.mentioning("clock_gettime") * 4 < profile.under("work"), "{profile}");
        assert!(profile.under("work") > truth.figure("cpu") / 2, "{profile}");
    }
}
