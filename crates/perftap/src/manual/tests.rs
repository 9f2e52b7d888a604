//! Conventions that every command must follow.

use std::collections::BTreeMap;

use clap::error::ErrorKind;
use clap::{Command, CommandFactory};

use super::completions::choices;

/// Each visible command, with its full name, such as `perftap service start`.
fn commands() -> Vec<(String, Command)> {
    let mut tree = crate::Command::command().disable_help_subcommand(true);
    tree.build();
    let (mut all, mut next) = (vec![tree], 0);
    while let Some(command) = all.get(next).cloned() {
        all.extend(command.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
        next += 1;
    }
    all.into_iter().map(|it| (it.get_bin_name().unwrap_or("perftap").into(), it)).collect()
}

/// The perftap command lines in a command's examples.
fn examples(command: &Command) -> Vec<Vec<String>> {
    let help = command.get_after_help().unwrap_or_default().to_string();
    let lines = help.lines().skip_while(|line| !line.starts_with("Example")).skip(1);
    let run = |part: &str| {
        let start = part
            .match_indices("perftap ")
            .map(|it| it.0)
            .find(|&at| at == 0 || part[..at].ends_with(' '))?;
        Some(shlex::split(&part[start..]).unwrap_or_else(|| panic!("a quote is open in {part}")))
    };
    let code = lines.map(|line| line.split(" # ").next().unwrap());
    code.flat_map(|line| line.split([';', '|', '&', '>', '(', ')'])).filter_map(run).collect()
}

#[test]
fn every_command_has_an_example_and_every_example_parses() {
    let commands = commands();
    assert!(commands.len() > 20);
    for (name, command) in commands {
        let examples = examples(&command);
        let is_its_own =
            |words: &Vec<String>| (words.join(" ") + " ").starts_with(&format!("{name} "));
        assert!(
            examples.iter().any(is_its_own),
            "`{name} --help` needs an example in `after_help`"
        );
        for words in examples {
            if let Err(error) = crate::Command::command().try_get_matches_from(&words) {
                assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{words:?}: {error}");
            }
        }
    }
}

#[test]
fn an_option_has_one_spelling_and_one_syntax_everywhere() {
    let (mut by_name, mut by_letter) = (BTreeMap::new(), BTreeMap::new());
    for (name, command) in commands() {
        for option in command.get_arguments() {
            assert!(option.get_help().is_some(), "`{name}` does not explain {option}");
            assert!(
                option.is_ignore_case_set()
                    || !option.get_action().takes_values()
                    || option.get_possible_values().is_empty(),
                "{option} of `{name}` needs `ignore_case`"
            );
            let Some(long) = option.get_long().map(String::from) else { continue };
            let syntax = format!(
                "{:?}",
                (
                    option.get_short(),
                    option.get_value_names(),
                    option.get_value_delimiter(),
                    option.get_action(),
                    option.get_env(),
                )
            );
            let (first, expected) =
                by_name.entry(long.clone()).or_insert((name.clone(), syntax.clone()));
            assert_eq!(syntax, *expected, "--{long} differs between `{name}` and `{first}`");
            if let Some(letter) = option.get_short() {
                assert_eq!(*by_letter.entry(letter).or_insert(long.clone()), long, "-{letter}");
            }
        }
    }
}

#[test]
fn the_help_names_each_value_that_is_completed() {
    for (name, command) in commands().into_iter().filter(|(name, _)| name != "perftap import") {
        for option in command.get_arguments().filter(|it| it.get_long() != Some("counter")) {
            let help = option.get_help().unwrap_or_default().to_string();
            for value in option.get_long().and_then(choices).unwrap_or_default() {
                assert!(help.contains(value), "{option} of `{name}` does not mention {value}");
            }
        }
    }
}
