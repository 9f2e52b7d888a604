//! Chooses one of a profile's sample types, and says what its values mean.

use anyhow::{Context, Result, ensure};
use perftap_format::{Setup, Weight};

use super::DAMAGED;
use super::proto::{Profile, Sample, ValueType};
use super::strings::Strings;

/// The most sample types that a message lists.
const MAX_LISTED: usize = 20;

/// The sample type that is imported.
pub(super) struct Values {
    pub(super) setup: Setup,
    pub(super) notice: Option<String>,
    index: usize,
    type_count: usize,
    /// What makes nanoseconds of a time; 1 for any other unit.
    multiplier: u64,
    /// The sample type that counts the samples behind a CPU time.
    count_index: Option<usize>,
}

impl Values {
    /// Without `wanted` it is the profile's default type or else its last, as in pprof.
    pub(super) fn choose(
        profile: &Profile,
        strings: &Strings,
        wanted: Option<&str>,
    ) -> Result<Self> {
        let spell = |it: &ValueType| anyhow::Ok((strings.text(it.r#type)?, strings.text(it.unit)?));
        let types = profile.sample_type.iter().map(spell).collect::<Result<Vec<_>>>()?;
        let find = |name: &str| types.iter().position(|it| it.0.eq_ignore_ascii_case(name));
        let list = |except: Option<usize>| {
            let others =
                types.iter().enumerate().filter(|it| Some(it.0) != except).take(MAX_LISTED);
            others.map(|(_, it)| format!("{:.80}", it.0)).collect::<Vec<_>>().join(", ")
        };
        let index = match wanted {
            Some(name) => find(name).with_context(|| {
                format!("it has no sample type {name}; choose one of {}", list(None))
            })?,
            None => find(&strings.text(profile.default_sample_type)?).unwrap_or(types.len() - 1),
        };
        let (name, unit) = &types[index];
        let is_cpu = name == "cpu" && nanoseconds_in(unit).is_some();
        let label = match nanoseconds_in(unit) {
            _ if is_cpu || unit == "count" || unit.is_empty() => None,
            Some(_) => Some(format!("nanoseconds of {name}")),
            None => Some(format!("{unit} of {name}")),
        };
        let period = u64::try_from(profile.period).unwrap_or(0);
        let interval = match profile.period_type.as_ref().map(spell).transpose()? {
            Some((of, its_unit)) if of == *name => {
                period.saturating_mul(nanoseconds_in(&its_unit).unwrap_or(1))
            }
            // A heap's period is of the type `space`.
            Some((_, its_unit)) if its_unit == "bytes" && unit == "bytes" => period,
            _ => 0,
        };
        let setup = Setup {
            mode: "sample".into(),
            collector: "pprof".into(),
            event: if is_cpu { "timer" } else { name }.into(),
            label,
            weight: if is_cpu { Weight::CpuTime } else { Weight::Events },
            interval,
            kernel: true,
        };
        let count_index = find("samples").filter(|&it| is_cpu || it == index);
        let has_others = types.len() > 1 + usize::from(is_cpu && count_index.is_some());
        let notice = has_others
            .then(|| format!("The file also has {}; --event imports another.", list(Some(index))));
        let multiplier = nanoseconds_in(unit).unwrap_or(1);
        Ok(Self { setup, notice, index, type_count: types.len(), multiplier, count_index })
    }

    /// A sample's weight, and how many samples were summed in it, as far as the file tells.
    pub(super) fn of(&self, sample: &Sample) -> Result<(u64, u64)> {
        ensure!(
            sample.value.len() == self.type_count,
            "{DAMAGED}: a sample lacks a value or has one too many"
        );
        let value = u64::try_from(sample.value[self.index]).ok().context(
            "it has negative values, as the difference of two profiles does; import the two, and \
             compare them with `perftap diff`",
        )?;
        let weight = value.saturating_mul(self.multiplier);
        let count = match (self.count_index, self.setup.interval) {
            (Some(index), _) => sample.value[index].max(0) as u64,
            (None, period @ 1..) if self.setup.weight == Weight::CpuTime => {
                weight.saturating_add(period / 2) / period
            }
            _ => 1,
        };
        Ok((weight, count.min(weight).max(1)))
    }
}

fn nanoseconds_in(unit: &str) -> Option<u64> {
    match unit {
        "nanoseconds" | "ns" => Some(1),
        "microseconds" | "us" => Some(1_000),
        "milliseconds" | "ms" => Some(1_000_000),
        "seconds" | "s" => Some(1_000_000_000),
        _ => None,
    }
}
