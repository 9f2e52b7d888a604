//! Chooses one of a profile's sample types, and says what its values mean.

use anyhow::{Context, Result, ensure};
use perftap_format::{EventUnit, Setup, Weight};
use perftap_report::proto::pprof::{Profile, Sample, ValueType};

use super::DAMAGED;
use super::strings::Strings;

/// The most sample types that a message lists.
const MAX_LISTED: usize = 20;

/// The sample type that is imported.
pub(super) struct Values {
    setup: Setup,
    pub(super) unit: Option<EventUnit>,
    pub(super) notice: Option<String>,
    index: usize,
    type_count: usize,
    /// The factor that converts a time unit to nanoseconds; 1 for any other unit.
    multiplier: u64,
    /// The sample type that counts the samples behind a CPU time.
    count_index: Option<usize>,
    heap: Option<SampledHeap>,
}

/// A heap profile with about one sample per `period` bytes. `objects` and `space` are indices of
/// sample types.
#[derive(Clone, Copy)]
struct SampledHeap {
    objects: usize,
    space: usize,
    period: u64,
}

impl SampledHeap {
    /// Writers divide each sample by the probability of its size, `1 - exp(-size / period)`.
    fn samples_in(self, sample: &Sample) -> u64 {
        let [objects, space] = [self.objects, self.space].map(|it| sample.value[it].max(1) as f64);
        (objects * -(-space / objects / self.period as f64).exp_m1()).round() as u64
    }
}

impl Values {
    /// Selects the sample type. Without `wanted` it is the profile's default type or else its last,
    /// as in pprof.
    pub(super) fn choose(
        profile: &Profile,
        strings: &Strings,
        wanted: Option<&str>,
    ) -> Result<Self> {
        let type_and_unit =
            |it: &ValueType| anyhow::Ok((strings.text(it.r#type)?, strings.text(it.unit)?));
        let types = profile.sample_type.iter().map(type_and_unit).collect::<Result<Vec<_>>>()?;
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
        let (event_unit, label) = match &**unit {
            _ if is_cpu => (None, None),
            "count" | "" => (None, None),
            "bytes" => (Some(EventUnit::Bytes), None),
            _ if nanoseconds_in(unit).is_some() => (Some(EventUnit::Nanoseconds), None),
            _ => (None, Some(format!("{unit} of {name}"))),
        };
        let period = u64::try_from(profile.period).unwrap_or(0);
        let period_type = profile.period_type.as_ref().map(type_and_unit).transpose()?;
        let is_heap = period > 1 && period_type.as_ref().is_some_and(|it| it.1 == "bytes");
        let heap = name.rsplit_once('_').filter(|_| is_heap).and_then(|(kind, _)| {
            let (objects, space) =
                (find(&format!("{kind}_objects"))?, find(&format!("{kind}_space"))?);
            Some(SampledHeap { objects, space, period })
        });
        let interval = match period_type {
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
        Ok(Self {
            setup,
            unit: event_unit,
            notice,
            index,
            type_count: types.len(),
            multiplier,
            count_index,
            heap,
        })
    }

    /// A heap's count of objects has no period of its own, so it gets the mean.
    pub(super) fn setup(&self, total: u64, samples: u64) -> Setup {
        let mean = self.heap.filter(|it| it.objects == self.index).and(total.checked_div(samples));
        Setup { interval: mean.unwrap_or(self.setup.interval), ..self.setup.clone() }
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
            _ => self.heap.map_or(1, |heap| heap.samples_in(sample)),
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
