//! `perftap top`, in a tmux terminal.

use std::fs;

use crate::support::{Run, TestEnv, assert_share, wait_until};

/// A tmux server of the test's own.
struct Terminal<'a>(&'a TestEnv);

impl Terminal<'_> {
    fn tmux(&self, words: &[&str]) -> String {
        self.0
            .as_user("env SHELL=/bin/sh tmux -u -f /dev/null -S tmux.socket")
            .args(words)
            .run()
            .stdout
    }

    /// Waits for a line that holds all of these, and returns the screen.
    #[track_caller]
    fn shows(&self, words: &[&str]) -> String {
        let mut screen = String::new();
        wait_until(&format!("the screen shows {words:?}"), || {
            screen = self.tmux(&["capture-pane", "-p"]);
            screen.lines().any(|line| words.iter().all(|word| line.contains(word)))
        });
        screen
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

on_collectors! { perf, ptrace;
    fn shows_the_hottest_and_pauses_marks_and_saves(env) {
        needs!(tool "tmux");
        let mut puppet = env.puppet();
        env.perftap(&format!("top -p {}", puppet.pid)).fails(&["needs a terminal"]);
        let terminal = Terminal(env);
        let top = format!(
            "stty -g >before; ./perftap top -p {}; echo status $?; stty -g >after; cat",
            puppet.pid
        );
        terminal.tmux(&["new-session", "-d", "-x", "100", "-y", "20", &top]);
        terminal.shows(&["LIVE"]);
        terminal.tmux(&["send-keys", "a"]);
        terminal.shows(&["a last 5 s"]);

        let (alpha, beta) = (puppet.ask("alpha 450"), puppet.ask("worker beta 150"));
        terminal.tmux(&["send-keys", "p"]);
        terminal.shows(&["PAUSED"]);
        puppet.ask("gamma 100");
        terminal.shows(&["%", "worker"]);
        let screen = terminal.shows(&["%", "beta"]);
        let hottest = screen.lines().find(|line| line.contains('%') && line.contains("puppet"));
        assert!(hottest.unwrap().contains("alpha"), "{screen}");

        terminal.tmux(&["send-keys", "m", "quiet now", "Enter", "s"]);
        terminal.shows(&["Saved puppet-"]);
        terminal.tmux(&["send-keys", "q"]);
        terminal.shows(&["status 0"]);
        let settings = |name| fs::read(env.path(name)).ok();
        wait_until("the terminal is as it was", || settings("before") == settings("after"));
        assert!(puppet.ask("alpha 1") > 0);

        let names = fs::read_dir(env.path("")).unwrap().map(|it| it.unwrap().file_name());
        let saved: Vec<_> = names.filter(|it| it.to_string_lossy().ends_with(".perftap")).collect();
        assert_eq!(saved.len(), 1);
        fs::rename(env.path("").join(&saved[0]), env.path("out")).unwrap();
        let profile = env.profile("out");
        assert_share((profile.under("alpha"), profile.total()), (alpha, alpha + beta), &profile);
        assert!(!profile.is_partial());
        assert!(env.rows("marks").iter().any(|row| row["text"] == "quiet now"));
    }
}
