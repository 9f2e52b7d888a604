//! System-wide counters.

use std::fs;
use std::path::Path;

use rustc_hash::FxHashMap;

use super::reading::Reading;

/// Columns of `/proc/stat`.
pub mod cpu {
    pub const USER: &[usize] = &[0, 1];
    pub const KERNEL: &[usize] = &[2, 5, 6];
    pub const BUSY: &[usize] = &[0, 1, 2, 5, 6];
    /// The later columns, `guest` and `guest_nice`, are included in the first two.
    pub const ALL: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7];
}

/// Columns of `/proc/diskstats`, after the name.
pub mod disk {
    pub const READS: usize = 0;
    pub const READ: usize = 2;
    pub const WRITES: usize = 4;
    pub const WRITTEN: usize = 6;
    pub const QUEUED_MS: usize = 10;
}

/// Columns of `/proc/net/dev`.
pub mod net {
    pub const RECEIVED: usize = 0;
    pub const SENT: usize = 8;
}

/// A class of devices with per-device counters.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Devices {
    Cpus,
    Disks,
    Interfaces,
}

impl Devices {
    /// Whether a device is included in `*` and in the total. Partitions and volumes are not, since
    /// their I/O is also counted for their disk.
    pub fn counts(self, name: &str) -> bool {
        let folder = || Path::new("/sys/block").join(name.replace('/', "!"));
        self != Self::Disks || folder().join("device").exists()
    }
}

/// The contents of `/proc` files, each read once per poll.
#[derive(Default)]
pub struct Files(FxHashMap<&'static str, String>);

impl Files {
    fn text(&mut self, name: &'static str) -> &str {
        let read = || fs::read(Path::new("/proc").join(name)).unwrap_or_default();
        self.0.entry(name).or_insert_with(|| String::from_utf8_lossy(&read()).into_owned())
    }

    pub fn sum(&mut self, file: &'static str, keys: &[&str]) -> Option<f64> {
        sum_of(self.text(file), keys)
    }

    /// Each device's name and its numbers.
    pub fn rows(&mut self, devices: Devices) -> impl Iterator<Item = (&str, &str)> {
        let text = self.text(match devices {
            Devices::Cpus => "stat",
            Devices::Disks => "diskstats",
            Devices::Interfaces => "net/dev",
        });
        text.lines().filter_map(move |line| match devices {
            Devices::Cpus => {
                line.strip_prefix("cpu")?.split_once(' ').filter(|row| !row.0.is_empty())
            }
            Devices::Disks => {
                line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).split_once(' ')
            }
            Devices::Interfaces => line.trim_start().split_once(':'),
        })
    }

    fn columns(&mut self, devices: Devices, which: Option<&str>, columns: &[usize]) -> Option<f64> {
        let is_chosen = |name| which.map_or_else(|| devices.counts(name), |which| which == name);
        let sum = |numbers: &str| {
            let numbers: Vec<f64> = numbers.split_whitespace().flat_map(str::parse).collect();
            columns.iter().filter_map(|&column| numbers.get(column)).sum::<f64>()
        };
        let chosen = self.rows(devices).filter(|(name, _)| is_chosen(*name));
        chosen.map(|(_, numbers)| sum(numbers)).reduce(|total, row| total + row)
    }

    pub fn cpu_share(&mut self, which: Option<&str>, columns: &[usize]) -> Option<Reading> {
        let part = self.columns(Devices::Cpus, which, columns)?;
        Some(Reading::Share(part, self.columns(Devices::Cpus, which, cpu::ALL)?))
    }

    pub fn disks(&mut self, which: Option<&str>, columns: &[usize], scale: f64) -> Option<Reading> {
        Some(Reading::Total(self.columns(Devices::Disks, which, columns)? * scale))
    }

    pub fn network(&mut self, which: Option<&str>, columns: &[usize]) -> Option<Reading> {
        self.columns(Devices::Interfaces, which, columns).map(Reading::Total)
    }

    pub fn run_queue(&mut self) -> Option<Reading> {
        // One of the running threads is the one that reads this.
        let others = self.sum("stat", &["procs_running"])? - 1.0;
        Some(Reading::Gauge((others - self.rows(Devices::Cpus).count() as f64).max(0.0)))
    }

    pub fn threads(&mut self) -> Option<Reading> {
        first_number(self.text("loadavg").split_once('/')?.1).map(Reading::Gauge)
    }

    pub fn open_files(&mut self) -> Option<Reading> {
        first_number(self.text("sys/fs/file-nr")).map(Reading::Gauge)
    }
}

/// The sum of the numbers on the lines that begin with these keys; `None` if there is no such line.
pub fn sum_of(text: &str, keys: &[&str]) -> Option<f64> {
    let lines = text.lines().filter_map(|line| line.split_once([':', ' ']));
    let numbers =
        lines.filter(|(key, _)| keys.contains(key)).filter_map(|(_, rest)| first_number(rest));
    numbers.reduce(|sum, number| sum + number)
}

fn first_number(text: &str) -> Option<f64> {
    text.split_whitespace().next()?.parse().ok()
}
