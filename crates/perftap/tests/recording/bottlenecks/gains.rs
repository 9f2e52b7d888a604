//! `what-if` against really halving the function.

use std::time::Instant;

use super::{RECORD, build_c};
use crate::support::{Run, is_within, steal_time};

on_collectors! { ebpf;
    fn the_gain_is_within_seven_points_of_the_real_one(env) {
        build_c(env, "halved.c");
        let _machine = env.take_machine();
        // The recorder's own work would make the runs differ, and only a real-time thread preempts it at once.
        for job in ["phases", "pipeline", "locked", "uneven", "beside"] {
            let (start, stolen_before) = (Instant::now(), steal_time());
            let before = env.perftap(&format!("{RECORD} -- chrt -f 1 ./planted {job} 1")).ok().figure("round");
            let rows = env.rows("what-if");
            let row = rows.iter().find(|it| it["function"] == "target");
            let after = env.perftap(&format!("{RECORD} -- chrt -f 1 ./planted {job} 2")).ok().figure("round");
            let real = 100.0 - 100.0 * after as f64 / before as f64;
            let predicted = row.map_or(0.0, |it| it["gain_percent"].as_f64().unwrap());
            // All of it may have fallen into one of the two runs.
            let stolen_percent = 200 * (steal_time() - stolen_before) / start.elapsed().as_nanos() as u64;
            let error = (predicted - real).abs().ceil() as u64;
            assert!(is_within(error, 7, stolen_percent), "{job}: {predicted:.1}, not {real:.1}");
        }
    }
}
