//! The numbers are true, or the report says by how much they are not.

use std::fs;

use perftap_collect::proc;
use rustix::process::Signal;

use crate::support::*;

on_tiers! { all;
    fn time_in_the_kernel_is_shown_or_stands_as_an_entry_of_its_own(lab) {
        lab.build("kernel_half.c -o half");
        let (profile, truth) = lab.record("-- ./half");
        let all = truth.figure("compute") + truth.figure("read_zeros");
        let in_kernel = match lab.tier.is_plain_user && proc::setting("kernel/perf_event_paranoid") == Some(2) {
            true => profile.under("half;[kernel, not sampled]"),
            false => profile.weight(|it| it.contains(&"read_zeros".into()) && it.contains(&"vfs_read".into())),
        };
        assert_share((profile.under("compute"), profile.total()), (truth.figure("compute"), all), &profile);
        assert_share((in_kernel, profile.total()), (truth.figure("read_zeros"), all), &profile);
        assert_near(profile.quality("kernel_cpu_ns"), all, 3, &profile);
    }
}

on_tiers! { perf, plain_user;
    fn work_shorter_than_a_period_does_not_inflate_the_rest(lab) {
        lab.build("brief.c -o brief");
        for arguments in ["threads 300 2000", "children 600 600"] {
            let (profile, truth) = lab.record(&format!("-- ./brief {arguments}"));
            assert_near(profile.total(), truth.figure("all"), 4, &profile);
            let steady = (profile.under("steady"), profile.total());
            assert_share(steady, (truth.figure("steady"), truth.figure("all")), &profile);
        }
    }
}

on_tiers! {
    fn work_on_a_round_period_does_not_fall_into_step(lab) {
        lab.build("rhythm.c -o rhythm");
        let (profile, truth) = lab.record("--rate 1000 -- ./rhythm");
        profile.assert_split(&truth, &["early", "late"]);
    }
}

on_tiers! {
    fn recursion_counts_once(lab) {
        lab.build("split.c -o split");
        let (profile, _) = lab.record("-- ./split 500 1 10");
        let functions = lab.rows("functions");
        let recurse = functions.iter().find(|row| row["function"] == "recurse").unwrap();
        assert_eq!(recurse["total"], profile.under("recurse"));
        assert_near(profile.under("recurse;recurse"), profile.total(), 5, &profile);
        assert_eq!(functions.iter().map(|row| row["self"].as_u64().unwrap()).sum::<u64>(), profile.total());
    }
}

on_tiers! {
    fn the_timer_is_never_called_cycles(lab) {
        let has_counter = lab.perftap("record -o out --event cycles -- true").run().status == Some(0);
        let (profile, finished) = lab.record("-- true");
        assert_eq!(profile.summary["event"], if has_counter { "cycles" } else { "timer" });
        assert_eq!(finished.stderr.contains("cycles"), has_counter, "{}", finished.stderr);
    }
}

on_tiers! {
    /// Each made-up core type counts a "cycle" per nanosecond, unlike the processor's nominal rate.
    fn both_core_types_of_a_hybrid_processor_count(lab) {
        needs!(root);
        needs!(proc::online_cpus().starts_with(&[0, 1]), "two CPUs");
        for (pmu, cpus) in [("cpu_core", "0"), ("cpu_atom", "1")] {
            for (file, text) in [("type", "1"), ("cpus", cpus), ("events/cpu-cycles", "event=0x1"), ("format/event", "config:0-7")] {
                let path = lab.path("devices").join(pmu).join(file);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, text).unwrap();
            }
        }
        lab.build("each_cpu.c -o each_cpu");
        let script = "mount --bind devices /sys/bus/event_source/devices && ./perftap record -o out -- ./each_cpu";
        let truth = lab.command("unshare -m sh -c").arg(script).ok();
        let profile = lab.profile("out");
        assert_eq!(profile.summary["event"], "cycles");
        profile.assert_time("on_first", truth.figure("on_first"));
        profile.assert_time("on_second", truth.figure("on_second"));
    }
}

on_tiers! { ebpf, perf;
    fn a_cpu_that_comes_online_is_sampled(lab) {
        needs!(proc::online_cpus().starts_with(&[0, 1]), "two CPUs");
        lab.build("each_cpu.c -o each_cpu");
        fs::write(lab.path("online"), "0\n").unwrap();
        let workload = "echo 0-1 > online; sleep 1.5; ./each_cpu";
        let script = format!("mount --bind online /sys/devices/system/cpu/online && taskset -c 0 ./perftap record -o out -- sh -c '{workload}'");
        let truth = lab.command("unshare -m sh -c").arg(script).ok();
        let profile = lab.profile("out");
        profile.assert_time("on_first", truth.figure("on_first"));
        profile.assert_time("on_second", truth.figure("on_second"));
    }
}

on_tiers! {
    fn a_rate_above_the_kernels_limit_is_lowered_aloud(lab) {
        let limit: u64 = proc::setting("kernel/perf_event_max_sample_rate").unwrap();
        lab.build("split.c -o split");
        let (profile, truth) = lab.record(&format!("--event timer --rate {} -- ./split 500", 2 * limit));
        assert!(profile.summary["interval"].as_u64().unwrap() >= 1_000_000_000 / limit);
        assert!(profile.notices().contains("rate"), "{profile}");
        let all = ["sixty", "thirty", "ten"].map(|name| truth.figure(name)).iter().sum();
        assert_near(profile.total(), all, 10, &profile);
    }
}

on_tiers! { perf, plain_user;
    fn samples_lost_while_the_recorder_stalls_are_counted(lab) {
        let mut puppet = lab.puppet();
        lab.build("plugin.c -o late.so -shared -fPIC -DNAME=loaded_meanwhile");
        let recorder = lab.begin_recording(&format!("-p {}", puppet.pid));
        recorder.signal(Signal::STOP);
        let stalled = puppet.ask("alpha 1000");
        puppet.ask("load ./late.so");
        recorder.signal(Signal::CONT);
        lab.perftap("status").ok();
        let afterwards = puppet.ask("plugin 300");
        let profile = lab.stop();
        assert!(profile.under("[lost]") > stalled / 3, "{profile}");
        assert_near(profile.under("[lost]") + profile.under("alpha"), stalled, 5, &profile);
        profile.assert_time("loaded_meanwhile", afterwards);
    }
}

on_tiers! { plain_user;
    fn a_low_limit_on_locked_memory_shrinks_the_buffers_or_is_named(lab) {
        lab.build("split.c -o split");
        let finished = lab.as_user("prlimit --memlock=65536 ./perftap record -o out -- ./split 300").run();
        // The allowance is shared with this account's other recordings.
        if finished.status == Some(0) {
            let profile = lab.profile("out");
            assert!(profile.notices().contains("ulimit -l") || profile.quality("lost") == 0, "{profile}");
            assert_near(profile.total(), 300 * MS, 15, &profile);
        } else {
            assert_eq!(finished.says(&["ulimit -l"]).stdout, "", "the program must not have run");
        }
    }
}

on_tiers! { plain_user;
    fn the_limit_on_locked_memory_is_named_only_once_samples_are_lost(lab) {
        let mut puppet = lab.puppet();
        // As much for each CPU as the usual 8 MiB leave on a machine with eight.
        let limit = (1 << 20) * proc::online_cpus().len();
        let record = format!("prlimit --memlock=0:{limit} ./perftap record -o out");
        let launched = lab.as_user(&format!("{record} -- prlimit --memlock --raw --noheadings -o SOFT")).ok();
        assert_eq!(launched.stdout.trim(), "0", "the program keeps its own soft limit");
        assert!(!lab.profile("out").notices().contains("locked memory"));

        let recorder = lab.attached(lab.as_user(&format!("{record} -p {}", puppet.pid)).start());
        recorder.signal(Signal::STOP);
        puppet.ask("alpha 200");
        recorder.signal(Signal::CONT);
        let profile = lab.stop();
        assert!(profile.quality("lost") > 0 && profile.notices().contains("limits.conf"), "{profile}");
        let report = lab.perftap("report out").ok().stdout;
        assert!(report.contains("Samples account for"), "{report}");
    }
}
