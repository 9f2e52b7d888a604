//! The weighted median of ratios, with its standard error and the ratios' overdispersion.

use std::f64::consts::FRAC_PI_2;

/// A change is significant once it exceeds this many standard errors. That happens by chance to 3
/// rows in 1,000.
pub(super) const STANDARD_ERRORS: f64 = 3.0;

/// The median of |Z| for a standard normal Z, and its standard error in a sample of one.
const NORMAL_MAD: f64 = 0.6745;
const NORMAL_MAD_ERROR: f64 = 0.787;
/// With fewer ratios, two changed functions would be mistaken for general dispersion.
const MIN_RATIOS_FOR_DISPERSION: usize = 5;

/// One function's new cost over its base cost.
#[derive(Clone, Copy)]
pub(super) struct Ratio {
    /// Its natural logarithm.
    pub(super) log: f64,
    /// The sampling variance of `log`.
    pub(super) variance: f64,
}

/// The ratio that the unchanged functions have in common.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub(super) ratio: f64,
    /// The standard error of its logarithm.
    pub(super) error: f64,
    /// The standard deviation of the log ratios that sampling does not explain. Load changes the
    /// cost of unchanged code too, through batching and caches.
    pub(super) dispersion: f64,
}

impl Estimate {
    /// `None` unless at least two ratios agree.
    pub(super) fn of(mut ratios: Vec<Ratio>) -> Option<Self> {
        // Outliers would pull the median toward their side of the rest.
        let rough = median_log(&ratios)?;
        let rough_dispersion = dispersion(&ratios, rough);
        ratios.retain(|it| it.deviation(rough, rough_dispersion) <= STANDARD_ERRORS);
        let median = median_log(&ratios).filter(|_| ratios.len() >= 2)?;
        let dispersion = dispersion(&ratios, median);
        // The asymptotic variance of a weighted median. It leaves out the most precise ratio, which
        // must not be the only evidence that its own function is unchanged.
        ratios.sort_by(|a, b| a.variance.total_cmp(&b.variance));
        let (mut squares, mut density) = (0.0, 0.0);
        for (ratio, weight) in ratios.iter().zip(weights(&ratios)).skip(1) {
            squares += weight * weight;
            density += weight / ratio.standard_deviation(dispersion);
        }
        Some(Self {
            ratio: median.exp(),
            error: (FRAC_PI_2 * squares).sqrt() / density,
            dispersion,
        })
    }
}

impl Ratio {
    fn standard_deviation(self, dispersion: f64) -> f64 {
        (self.variance + dispersion * dispersion).sqrt()
    }

    /// Its distance from a log ratio, in standard deviations.
    fn deviation(self, from: f64, dispersion: f64) -> f64 {
        (self.log - from).abs() / self.standard_deviation(dispersion)
    }
}

/// The weighted median of the log ratios; `None` if there are none.
pub(super) fn median_log(ratios: &[Ratio]) -> Option<f64> {
    weighted_median(ratios, |it| it.log)
}

/// The inverse of each ratio's standard error, capped at the third largest. With three or more
/// ratios, none then has more than a third of the weight, however dominant its function is.
fn weights(ratios: &[Ratio]) -> Vec<f64> {
    let mut variances: Vec<_> = ratios.iter().map(|it| it.variance).collect();
    variances.sort_by(f64::total_cmp);
    let min_variance = variances.get(2).or(variances.last()).copied().unwrap_or(0.0);
    ratios.iter().map(|it| it.variance.max(min_variance).sqrt().recip()).collect()
}

fn weighted_median(ratios: &[Ratio], value: impl Fn(&Ratio) -> f64) -> Option<f64> {
    let mut values: Vec<_> = ratios.iter().map(value).zip(weights(ratios)).collect();
    values.sort_by(|a, b| a.0.total_cmp(&b.0));
    let half = values.iter().map(|it| it.1).sum::<f64>() / 2.0;
    let first_past = |limit: f64| {
        let mut sum = 0.0;
        values
            .iter()
            .find(|it| {
                sum += it.1;
                sum > limit
            })
            .map(|it| it.0)
    };
    // The two differ where the weight divides evenly between two values.
    Some(first_past(half * (1.0 - 1e-9))?.midpoint(first_past(half * (1.0 + 1e-9))?))
}

/// Zero, unless the ratios lie significantly further from their median than sampling explains. Then
/// it is the standard deviation that brings their median absolute deviation to within one standard
/// error of the normal one: an estimate that is too high would hide real changes.
fn dispersion(ratios: &[Ratio], median: f64) -> f64 {
    let weights = weights(ratios);
    let effective_count =
        weights.iter().sum::<f64>().powi(2) / weights.iter().map(|it| it * it).sum::<f64>();
    let error = NORMAL_MAD_ERROR / effective_count.sqrt();
    if ratios.len() < MIN_RATIOS_FOR_DISPERSION
        || weighted_median(ratios, |it| it.deviation(median, 0.0)) <= Some(NORMAL_MAD + 2.0 * error)
    {
        return 0.0;
    }
    // For each ratio, the extra variance that would bring its deviation to that target.
    let excess = |it: &Ratio| ((it.log - median) / (NORMAL_MAD + error)).powi(2) - it.variance;
    weighted_median(ratios, excess).map_or(0.0, |it| it.max(0.0).sqrt())
}
