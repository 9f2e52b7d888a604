//! What `/proc` and `/sys` say about the machine.

use std::fs;
use std::path::Path;
use std::str::FromStr;

/// Fails unless `/proc` belongs to the caller's pid namespace; otherwise its pids would name other
/// processes.
pub fn check_mount() -> anyhow::Result<()> {
    anyhow::ensure!(
        fs::read_link("/proc/self")
            .is_ok_and(|own| own == Path::new(&std::process::id().to_string())),
        "/proc is missing, or belongs to another pid namespace; mount it, as `unshare \
         --mount-proc` does"
    );
    Ok(())
}

/// The value of a sysctl, such as `kernel/perf_event_paranoid`.
pub fn sysctl<T: FromStr>(name: &str) -> Option<T> {
    fs::read_to_string(Path::new("/proc/sys").join(name)).ok()?.trim().parse().ok()
}

/// The numbers in a list such as `0-3,8`.
pub fn parse_cpu_list(list: &str) -> Vec<u32> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<u32>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().collect()
}

/// The CPUs that are online.
pub fn online_cpus() -> Vec<u32> {
    let stat = fs::read_to_string("/proc/stat").unwrap_or_default();
    let number = |line: &str| line.strip_prefix("cpu")?.split(' ').next()?.parse().ok();
    // Containers often have a virtualized /proc/stat, and sometimes no /sys.
    fs::read_to_string("/sys/devices/system/cpu/online")
        .map_or_else(|_| stat.lines().filter_map(number).collect(), |list| parse_cpu_list(&list))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_have_ranges_and_holes() {
        assert_eq!(parse_cpu_list("0-2,5,8-9\n"), [0, 1, 2, 5, 8, 9]);
    }
}
