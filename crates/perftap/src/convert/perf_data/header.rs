//! The header of a perf.data file: its layout, and the machine that it was recorded on.

use anyhow::{Context, Result, ensure};
use linux_perf_data::{Feature, PerfFile, PerfFileReader};
use perftap_format::Origin;

use super::DAMAGED;
use super::validate::ValidatingReader;

pub(super) fn open(input: ValidatingReader) -> Result<PerfFileReader<ValidatingReader>> {
    let is_pipe = input.is_pipe();
    let reader = match is_pipe {
        true => PerfFileReader::parse_pipe(input),
        false => PerfFileReader::parse_file(input),
    };
    let reader = reader.context(DAMAGED)?;
    let architecture = reader.perf_file.arch().context(DAMAGED)?.unwrap_or(std::env::consts::ARCH);
    ensure!(
        architecture == std::env::consts::ARCH,
        "it was recorded on {architecture}, whose code this perftap cannot read; fold its stacks \
         there and import those"
    );
    // Version 0 is a folder whose samples are all in this file.
    let folder_version = reader.perf_file.feature_section_data(Feature::DIR_FORMAT);
    ensure!(
        folder_version.is_none_or(|version| is_pipe || version.iter().all(|&byte| byte == 0)),
        "`perf record --threads` has spread its samples over several files; join them with \
         `perf inject -i FOLDER -o - | perftap import -`"
    );
    Ok(reader)
}

pub(super) fn origin(file: &PerfFile, time_zero: u64) -> Origin {
    let clock = file.clock_data().ok().flatten();
    Origin {
        version: env!("CARGO_PKG_VERSION").into(),
        unix_time: clock.map_or(0, |it| {
            it.wall_clock_ns.wrapping_add(time_zero).wrapping_sub(it.clockid_time_ns)
        }),
        monotonic_time: time_zero,
        kernel: file.os_release().ok().flatten().unwrap_or_default().into(),
        architecture: std::env::consts::ARCH.into(),
        cpus: file.nr_cpus().ok().flatten().map_or(0, |cpus| cpus.nr_cpus_online),
    }
}
