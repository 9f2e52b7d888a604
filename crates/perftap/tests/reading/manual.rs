//! Completions through the real shells, and manual pages through `man`.

use crate::{Folder, stderr, stdout, tool};

/// A line that is being typed, words that must be offered for it, and one that must not.
const LINES: [(&str, &str, &str); 9] = [
    ("perftap re", "record report resume", "diff"),
    ("perftap record --mo", "--mode", "--rate"),
    ("perftap record --mode ", "sample concurrency trace memory", "run.perftap"),
    ("perftap top --event ", "cpu page-faults", "run.perftap"),
    ("perftap report --view c", "calltree callers critical-path", "summary"),
    ("perftap diff --metric ", "cpu blocked elapsed live-bytes", "run.perftap"),
    ("perftap export --format ", "svg pprof", "csv"),
    ("perftap report --format ", "csv json", "svg"),
    ("perftap record --config ", "run.perftap", "--mode"),
];

/// `script` reads the file `script`, and prints what is offered for the line in `$LINE`.
fn completes(shell: &str, options: &str, script: &str) {
    let Some(program) = tool(shell) else { return };
    let folder = Folder::with(Vec::new());
    folder.write("script", folder.run(&format!("completions {}", shell.to_uppercase())));
    for (line, wanted, unwanted) in LINES {
        let mut command = folder.command(&program, options);
        let offered = stdout(command.arg(script).env("LINE", line).env("HOME", folder.path("")));
        let offered: Vec<&str> = offered.split_whitespace().collect();
        assert!(wanted.split(' ').all(|it| offered.contains(&it)), "{line}: {offered:?}");
        assert!(!offered.contains(&unwanted), "{line}: {offered:?}");
    }
}

#[test]
fn bash_completes_commands_options_and_values() {
    let script = r#"source ./script
        read -ra COMP_WORDS <<<"$LINE"
        [[ $LINE == *' ' ]] && COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        function=$(complete -p perftap | sed 's/.*-F \([^ ]*\).*/\1/')
        "$function" perftap "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[@]}""#;
    completes("bash", "--norc -c", script);
}

#[test]
fn fish_completes_commands_options_and_values() {
    completes("fish", "--no-config -c", "source script; complete --do-complete $LINE | cut -f1");
}

/// zsh completes only in its line editor, so the script types into a second zsh on a pty.
#[test]
fn zsh_completes_commands_options_and_values() {
    let script = r#"zmodload zsh/zpty
        print -r -- 'autoload compinit; compinit -u -d ~/.dump; source ./script
            compadd() {
                local -a found
                [[ ${@[1,(i)(-|--)]} == *-[OAD]\ * ]] || builtin compadd -O found "$@"
                print -rl -- $found >>~/.offered
                builtin compadd "$@"
            }
            offer() { zle complete-word; print DO""NE }
            zle -N offer; bindkey -e; bindkey "^T" offer; PS1=REA""DY' >.zshrc
        : >.offered
        zpty shell 'ZDOTDIR=~ TERM=dumb zsh -d -i'
        zpty -r shell output '*READY*'
        zpty -w -n shell "$LINE"$'\C-T'
        zpty -r shell output '*DONE*'
        zpty -d shell
        cat .offered"#;
    completes("zsh", "-f -c", script);
}

/// The first words of the lines under a heading of `--help`.
fn listed<'a>(help: &'a str, heading: &str) -> Vec<&'a str> {
    let lines = help.lines().skip_while(|line| *line != heading).skip(1);
    let lines = lines.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   "));
    lines.filter_map(|line| line.split_whitespace().next()).collect()
}

#[test]
fn man_shows_each_command_with_its_options_and_examples() {
    let (Some(man), Some(_)) = (tool("man"), tool("groff")) else { return };
    let folder = Folder::new();
    folder.run("man pages/man1");
    let page = |name: &str| {
        let mut command = folder.command(&man, &format!("--warnings=all -M pages {name}"));
        let output = command.env("MANWIDTH", "400").env("LC_ALL", "C.UTF-8").output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{name}: {}", stderr(&output));
        String::from_utf8(output.stdout).unwrap()
    };
    let (help, index) = (folder.run("--help"), page("perftap"));
    let mut commands = listed(&help, "Commands:");
    commands.retain(|it| *it != "help");
    assert!(commands.len() > 20);
    for command in &commands {
        assert!(index.contains(&format!("perftap-{command}(1)")), "{index}");
        assert!(folder.path(&format!("pages/man1/perftap-{command}.1")).is_file());
    }
    for command in ["record", "report", "top", "env", "vsperfcmd"] {
        let (help, page) =
            (folder.run(&format!("help {command}")), page(&format!("perftap-{command}")));
        for option in help.split_whitespace().filter(|word| word.starts_with("--")) {
            assert!(page.contains(option.trim_end_matches(['`', ','])), "{option} in {page}");
        }
        let examples = help.lines().skip_while(|line| !line.starts_with("Example")).skip(1);
        let is_shown = |example: &str| page.lines().any(|line| line.trim() == example.trim());
        assert!(examples.clone().count() > 0 && examples.clone().all(is_shown), "{page}");
    }
}

#[test]
fn the_visual_studio_tools_answer_help_with_their_options_and_an_example() {
    let folder = Folder::new();
    for tool in ["vsperfcmd", "vsperfreport", "vsinstr", "vsperfclrenv"] {
        for flag in ["-h", "--help"] {
            let help = folder.run(&format!("{tool} {flag}"));
            let example = help.strip_prefix(&folder.run(&format!("{tool} /?"))).unwrap();
            assert!(example.contains(&format!("perftap {tool} ")), "{help}");
        }
    }
}

#[test]
fn dash_and_search_paths_work_alike_in_every_command() {
    let folder = Folder::with(crate::recording::shop());
    folder.write("stacks", "main 1");
    assert_eq!(folder.run("report -o -"), folder.run("report"));
    for command in ["import stacks -o -", "start -o -"] {
        assert!(folder.fail(command).contains("standard output"), "{command}");
    }
    assert!(!folder.path("-").exists());
    for command in ["report", "export --format svg", "view", "import stacks", "symbolize", "start"]
    {
        assert!(
            folder.fail(&format!("{command} --symbol-path typo")).contains("typo"),
            "{command}"
        );
    }
}
