//! Chooses sample periods that avoid lockstep with a program's loops and timers.

use anyhow::{Result, bail, ensure};

use super::machine::Machine;
use super::{SamplingRate, Trigger};

const SECOND: u64 = 1_000_000_000;
const DEFAULT_RATE: u64 = 1000;
const MAX_RATE_OR_INTERVAL: u64 = 1_000_000_000_000;
/// The kernel's timer does not fire twice within 10 µs.
pub(super) const TIMER_MIN_PERIOD: u64 = 10_000;
const TIMER_MAX_RATE: u64 = SECOND / TIMER_MIN_PERIOD;

/// The actual period, and a notice if it is far from the requested one.
pub fn choose_interval(
    machine: &Machine,
    trigger: Trigger,
    default: u64,
    rate_setting: SamplingRate,
) -> Result<(u64, Option<String>)> {
    if let SamplingRate::Rate(number)
    | SamplingRate::Interval(number)
    | SamplingRate::Cycles(number) = rate_setting
    {
        ensure!(
            (1..=MAX_RATE_OR_INTERVAL).contains(&number),
            "a rate or interval must be from 1 to {MAX_RATE_OR_INTERVAL}"
        );
    }
    Ok(match (trigger, rate_setting) {
        (Trigger::Timer | Trigger::Cycles, _) => {
            choose_cpu_interval(machine, trigger, rate_setting)
        }
        (_, SamplingRate::Default) => (nearest_prime(default), None),
        (_, SamplingRate::Interval(interval)) => (nearest_prime(interval), None),
        _ => bail!(
            "only the CPU is sampled at a rate; use `--interval N` for one sample in N events"
        ),
    })
}

fn choose_cpu_interval(
    machine: &Machine,
    trigger: Trigger,
    rate_setting: SamplingRate,
) -> (u64, Option<String>) {
    let is_timer = trigger == Trigger::Timer;
    let per_second = if is_timer { SECOND } else { machine.nominal_hz };
    let from_interval = |interval: u64| match per_second / interval.max(1) {
        _ if !is_timer => nearest_prime(interval),
        // A prime number of nanoseconds is still nearly round, so make the rate prime instead.
        rate @ 50.. => per_second / nearest_prime(rate),
        _ => interval * 1000 / 997,
    };
    let interval = match rate_setting {
        SamplingRate::Default => per_second / nearest_prime(DEFAULT_RATE),
        SamplingRate::Rate(rate) => per_second / nearest_prime(rate),
        SamplingRate::Cycles(cycles) if is_timer => {
            from_interval((cycles as f64 * SECOND as f64 / machine.nominal_hz as f64) as u64)
        }
        SamplingRate::Interval(interval) | SamplingRate::Cycles(interval) => {
            from_interval(interval)
        }
    };
    // The kernel enforces its limit per tick, so a rate just below it is still throttled.
    let allowed = machine.max_sample_rate * 3 / 4;
    let ceiling = (1..=allowed.min(TIMER_MAX_RATE)).rfind(|&rate| is_usable(rate)).unwrap_or(1);
    if interval >= per_second / ceiling {
        return (interval, None);
    }
    let cause = if allowed > TIMER_MAX_RATE {
        "samples cannot be less than 10 µs apart".into()
    } else {
        format!("kernel.perf_event_max_sample_rate is {}", machine.max_sample_rate)
    };
    (per_second / ceiling, Some(format!("The rate was lowered to {ceiling} Hz, because {cause}.")))
}

/// The nearest number that shares no factor with a power of ten. Ties go to the larger.
fn nearest_prime(number: u64) -> u64 {
    let around = |distance| [number + distance, number.saturating_sub(distance)];
    (0..).flat_map(around).find(|&near| is_usable(near)).unwrap_or(number)
}

/// Whether it is 1, or a prime other than 2 and 5.
fn is_usable(number: u64) -> bool {
    ![0, 2, 5].contains(&number) && (2..=number.isqrt()).all(|by| !number.is_multiple_of(by))
}
