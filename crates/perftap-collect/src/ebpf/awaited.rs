//! The names of the programs that the kernel is to catch at their exec.

use super::{Order, Port};

pub(super) const NAME_SIZE: usize = 128;
pub(super) const MOST: usize = 256;

/// Each name goes by a number, which is never 0 and never used again.
#[derive(Default)]
pub(super) struct Awaited {
    /// A name stays here after it has been withdrawn: the report of its catch may be on its way.
    names: Vec<(String, bool)>,
}

impl Awaited {
    /// The kernel takes out a name that it has caught, so one that was given before is not put in anew.
    pub(super) fn set(&mut self, names: &[&str], port: &mut dyn Port) {
        for (name, is_awaited) in self.names.iter_mut().filter(|(_, is_awaited)| *is_awaited) {
            *is_awaited = names.contains(&name.as_str());
            if !*is_awaited {
                port.order(Order::Await { name: name.clone(), number: None });
            }
        }
        // What the kernel is not given is found by the session's polling, which leaves out perftap.
        for &name in names.iter().filter(|name| name.len() < NAME_SIZE - 1 && **name != "perftap") {
            if !self.names.contains(&(name.to_owned(), true)) {
                self.names.push((name.to_owned(), true));
                let number = Some(self.names.len() as u32);
                port.order(Order::Await { name: name.to_owned(), number });
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.names.iter().all(|(_, is_awaited)| !is_awaited)
    }

    pub(super) fn name(&self, number: u64) -> Option<&str> {
        Some(&self.names.get((number as usize).checked_sub(1)?)?.0)
    }
}
