//! Absolute and relative comparison: the scale that the new recording's costs are divided by.

use anyhow::{Result, ensure};
use perftap_format::UNITLESS_EVENTS;
use serde::{Deserialize, Serialize};

use super::matching::Matching;
use super::{Costs, load};
use crate::{Metric, Selection};

/// Whether a comparison normalizes for a difference in load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compare {
    /// No normalization: both recordings did the same work.
    Absolute,
    /// It divides the new costs by the median ratio of the functions' costs.
    Relative,
}

/// How a comparison treats a difference in load.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Scaling {
    /// Whether load is normalized.
    pub compare: Compare,
    /// The new recording's load over the base's: 1 if absolute, and `None` if it cannot be
    /// estimated.
    pub scale: Option<f64>,
    /// The standard error of the scale, as a fraction of it.
    pub scale_error: f64,
    /// The standard deviation of the functions' log ratios that sampling does not explain.
    pub scale_dispersion: f64,
    /// The scale, times the ratio of the two sides' units.
    #[serde(skip)]
    pub(super) divisor: f64,
}

impl Compare {
    /// Absolute for complete launched runs, and relative otherwise.
    pub(super) fn default_for(sides: [&Selection; 2]) -> Self {
        let is_whole = |side: &&Selection| side.profile.is_whole_run() && !side.is_cut_by_time();
        if sides.iter().all(is_whole) { Self::Absolute } else { Self::Relative }
    }
}

/// The dispersion of the functions' ratios is reported once it reaches this standard deviation.
const NOTABLE_DISPERSION: f64 = 0.005;

/// What imported weights without a unit were multiplied by.
pub(super) fn multiplier(side: &Selection) -> Option<u64> {
    let event = &side.profile.setup.as_ref()?.event;
    let (_, multiplier) = UNITLESS_EVENTS.iter().find(|it| it.0 == event)?;
    Some(if side.metric == Metric::Events { *multiplier } else { 1 })
}

impl Scaling {
    pub(super) fn new(
        sides: [&Selection; 2],
        matching: &Matching,
        compare: Compare,
    ) -> Result<Self> {
        let [base_unit, new_unit] = sides.map(|side| multiplier(side).unwrap_or(1) as f64);
        let divisor = new_unit / base_unit;
        let unscaled =
            Self { compare, scale: None, scale_error: 0.0, scale_dispersion: 0.0, divisor };
        let scaling = match compare {
            Compare::Absolute => Self { scale: Some(1.0), ..unscaled },
            Compare::Relative => load::estimate(sides, matching)?.map_or(unscaled, |it| Self {
                compare,
                scale: Some(it.ratio / divisor),
                scale_error: it.error,
                scale_dispersion: it.dispersion,
                divisor: it.ratio,
            }),
        };
        ensure!(
            scaling.divide(sides[1].total) <= i64::MAX as u64,
            "the new recording's costs are too large to scale to the base's; swap the two"
        );
        Ok(scaling)
    }

    fn divide(self, new: u64) -> u64 {
        // Rounding down keeps the sum of callees within their caller's cost. The epsilon keeps
        // 1500 / 1.5 from becoming 999.
        let scaled = || (new as f64 / self.divisor * (1.0 + 1e-14)) as u64;
        if self.divisor == 1.0 { new } else { scaled() }
    }

    /// The base cost, and the new cost scaled to the base's load, with the base's idle time
    /// substituted for its own.
    pub(super) fn apply(self, costs: Costs) -> [u64; 2] {
        let new = self.divide(costs.without_idle()[1]).saturating_add(costs.idle[0]);
        [costs.measured[0], new.min(i64::MAX as u64)]
    }

    /// By how much a cost grew, at the base's load.
    pub(super) fn change(self, costs: Costs) -> i64 {
        let [base, new] = self.apply(costs);
        new as i64 - base as i64
    }

    pub(super) fn is_unknown(self) -> bool {
        self.scale.is_none()
    }

    fn takes_out_load(self) -> bool {
        self.compare == Compare::Relative && !self.is_unknown()
    }

    /// Whether the new costs are shown a second time, scaled.
    pub(super) fn changes_costs(self) -> bool {
        self.takes_out_load() || self.divisor != 1.0
    }

    /// The words that follow a scaled cost.
    pub(super) fn qualifier(self) -> &'static str {
        if self.takes_out_load() { " at the base's load" } else { "" }
    }

    /// The description of the scaling for the report header.
    pub fn sentence(&self) -> String {
        match (self.compare, self.scale) {
            (Compare::Absolute, _) => {
                "Comparison: absolute, which assumes that both did the same work.".into()
            }
            (Compare::Relative, None) => {
                "Comparison: relative, but too few functions have enough cost in both recordings \
                 to estimate the load, so nothing is scaled. If both did the same work, use \
                 --compare absolute."
                    .into()
            }
            (Compare::Relative, Some(scale)) => {
                let digits = (2.0 - scale.log10().floor()).max(0.0) as usize;
                let mut sentence = format!(
                    "Comparison: relative. New costs are divided by {scale:.digits$} (±{:.1}%), \
                     the median ratio of the functions' costs, which hides a change that most of \
                     them share.",
                    100.0 * self.scale_error
                );
                if self.scale_dispersion >= NOTABLE_DISPERSION {
                    sentence += &format!(
                        " The ratios scatter by ±{:.0}% more than sampling explains; that counts \
                         as noise.",
                        100.0 * self.scale_dispersion
                    );
                }
                sentence
            }
        }
    }
}
