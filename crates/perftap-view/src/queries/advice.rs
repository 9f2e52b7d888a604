//! Turns a report's advice for the command line into text and buttons for the page.

use perftap_report::display::escape::printable;
use serde_json::{Map, Value};

/// The options of `report` and `diff` for which the page has a click, or no need.
const OPTIONS: [&str; 6] = ["view", "metric", "compare", "function", "min-percent", "format"];

/// The options that words have, with their values. The page makes a button of them.
pub(super) fn options<'a>(words: impl Iterator<Item = &'a str> + Clone) -> Option<Value> {
    let words = words.map(|it| it.trim_matches(['`', '(', ')', '.', ',']));
    let option = |(name, value): (&str, &str)| {
        let name = name.strip_prefix("--").filter(|it| OPTIONS.contains(it))?;
        Some((name.to_owned(), Value::from(value)))
    };
    let found = Map::from_iter(words.clone().zip(words.skip(1)).filter_map(option));
    (!found.is_empty()).then(|| found.into())
}

/// A text without its sentences and clauses that name such options, and the options of each of those.
pub(super) fn split(text: &str) -> (String, Vec<Value>) {
    let (mut kept, mut offers) = (String::new(), Vec::new());
    for clause in text.split_inclusive(". ").flat_map(|it| it.split_inclusive("; ")) {
        match options(clause.split(' ')) {
            None => kept.push_str(clause),
            Some(offer) => {
                offers.push(offer);
                if kept.ends_with("; ") && !clause.ends_with("; ") {
                    let ending = &clause[clause.trim_end_matches(['.', ' ', ')']).len()..];
                    kept.replace_range(kept.len() - 2.., ending);
                }
            }
        }
    }
    (printable(kept.trim_end()).into(), offers)
}

/// The same for a table's title, which may end in such a remark.
pub(super) fn title(text: &str) -> String {
    split(text.split_once(" (--").map_or(text, |it| it.0)).0
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_clause_with_an_option_becomes_a_button() {
        let tail = "`f` has a long tail. --view slow-calls says why.";
        assert_eq!(
            split(tail),
            ("`f` has a long tail.".into(), vec![json!({ "view": "slow-calls" })])
        );
        let both = "For the callers, add `--metric live-bytes` to `--view inverted`.";
        assert_eq!(
            split(both),
            (String::new(), vec![json!({ "metric": "live-bytes", "view": "inverted" })])
        );
        assert_eq!(
            split("No span is here; `--view marks` lists them. Sorry.").0,
            "No span is here. Sorry."
        );
        assert_eq!(title("Locks (20 of 300; --format csv lists all)"), "Locks (20 of 300)");
        assert_eq!(title("Parked (--metric goroutines has their stacks)"), "Parked");
    }

    #[test]
    fn the_options_of_a_recording_stay() {
        let text = "Record for longer, or sample more often (--rate, --interval).";
        assert_eq!(split(text), (text.into(), Vec::new()));
    }
}
