//! What a comparison's header says about a difference in load.

use serde::{Deserialize, Serialize};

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
    pub(crate) divisor: f64,
}

/// The dispersion of the functions' ratios is reported once it reaches this standard deviation.
const NOTABLE_DISPERSION: f64 = 0.005;

impl Scaling {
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
