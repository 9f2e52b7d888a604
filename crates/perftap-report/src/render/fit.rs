//! Truncates names to a column width, and draws the lines of a tree.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::Layout;

/// Truncates text to `width` by dropping its least informative part: a function's outer scopes, the
/// end of a line of code, or the middle of anything else.
pub(super) fn fit(text: &str, width: usize, layout: Layout) -> String {
    if text.width() <= width {
        return text.into();
    }
    let room = width.saturating_sub(1);
    let tail_room = match layout {
        Layout::Code => 0,
        Layout::Function => {
            let mut scopes = text.match_indices("::").map(|(position, _)| &text[position..]);
            // The bytes are checked first, so that a very long name is not measured again and
            // again.
            match scopes.find(|rest| rest.len() <= 4 * room && rest.width() <= room) {
                Some(rest) => return format!("…{rest}"),
                None => room * 2 / 3,
            }
        }
        _ => room / 2,
    };
    let fitting = |room: usize| {
        let mut used = 0;
        move |character: &char| {
            used += character.width().unwrap_or(0);
            used <= room
        }
    };
    let head = text.chars().take_while(fitting(room - tail_room));
    let tail: Vec<_> = text.chars().rev().take_while(fitting(tail_room)).collect();
    head.chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// The tree-drawing prefix for each row of a depth-first listing. Only a fork indents: an only
/// child is directly below its parent. At most the innermost `max_forks` are drawn.
pub(super) fn tree_lines(depths: &[usize], max_forks: usize) -> Vec<String> {
    let mut has_next = vec![false; depths.len()];
    let mut seen = Vec::new();
    for (row, &depth) in depths.iter().enumerate().rev() {
        seen.resize(depth + 1, false);
        has_next[row] = std::mem::replace(&mut seen[depth], true);
    }
    // The depth of each fork above the row, and whether more branches of it follow.
    let mut forks: Vec<(usize, bool)> = Vec::new();
    let draw = |(row, &depth): (usize, &usize)| {
        let is_first = row == 0 || depths[row - 1] < depth;
        while forks.last().is_some_and(|fork| fork.0 >= depth) {
            forks.pop();
        }
        if has_next[row] || !is_first {
            forks.push((depth, has_next[row]));
        }
        let hidden = forks.len().saturating_sub(max_forks);
        let part = |(index, &(at, more)): (usize, &(usize, bool))| match (at == depth, more) {
            _ if index == 0 && hidden > 0 => "… ",
            (true, true) => "├ ",
            (true, false) => "└ ",
            (false, true) => "│ ",
            (false, false) => "  ",
        };
        forks[hidden..].iter().enumerate().map(part).collect()
    };
    depths.iter().enumerate().map(draw).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_drops_the_least_informative_part() {
        assert_eq!(fit("outer::inner::name", 15, Layout::Function), "…::inner::name");
        assert_eq!(fit("return a + b;", 9, Layout::Code), "return a…");
        assert_eq!(fit("libsomething.so", 9, Layout::Plain), "libs…g.so");
    }

    #[test]
    fn only_forks_indent() {
        let depths = [0, 1, 2, 3, 4, 4, 2, 3];
        assert_eq!(tree_lines(&depths, 9), ["", "", "├ ", "│ ", "│ ├ ", "│ └ ", "└ ", "  "]);
    }
}
