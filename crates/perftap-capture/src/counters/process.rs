//! The counters of one process.

use std::fs;

use perftap_proc as proc;

use super::reading::Reading;
use super::system::sum_of;

pub fn percent(nanoseconds: u64) -> Reading {
    Reading::Total(nanoseconds as f64 / 1e7)
}

pub fn memory(pid: u32, keys: &[&str]) -> Option<Reading> {
    let kilobytes = sum_in(&format!("{}/status", proc::live_thread(pid).unwrap_or(pid)), keys)?;
    Some(Reading::Gauge(kilobytes * 1024.0))
}

pub fn switches(pid: u32) -> Option<Reading> {
    let keys = ["voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"];
    let of_thread = |tid| Some((tid, sum_in(&format!("{pid}/task/{tid}/status"), &keys)?));
    Some(Reading::ThreadTotals(proc::tasks(pid).into_iter().filter_map(of_thread).collect()))
}

pub fn descriptors(pid: u32) -> Option<Reading> {
    let entries = fs::read_dir(format!("/proc/{}/fd", proc::live_thread(pid)?)).ok()?;
    Some(Reading::Gauge(entries.count() as f64))
}

pub fn io(pid: u32, key: &str) -> Option<Reading> {
    sum_in(&format!("{pid}/io"), &[key]).map(Reading::Total)
}

fn sum_in(file: &str, keys: &[&str]) -> Option<f64> {
    sum_of(&String::from_utf8_lossy(&fs::read(format!("/proc/{file}")).ok()?), keys)
}
