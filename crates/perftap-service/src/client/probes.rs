//! The eBPF tier, with its privileged half in the service.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use perftap_collect::ebpf::{Counts, Hooks, Order, Port, Sampler, Tally, Wish};
use perftap_collect::events::{Pace, SamplingEvent};
use perftap_collect::secrets::{self, Broker, Secret};

use super::Connection;
use crate::protocol::{MOST_ORDERS, ProbeRequest, Purpose};

/// So many stay within the limit on a request. The session drops the samples of any more.
const MOST_PAUSED: usize = 65_536;

/// A sampler, and the event that it really samples.
pub fn sampler(
    event: &str,
    pace: Pace,
    with_waits: bool,
) -> Option<Result<(Sampler, SamplingEvent)>> {
    let opened = Connection::open::<SamplingEvent>(&Purpose::Sample {
        event: event.into(),
        pace,
        with_waits,
    })?;
    Some(opened.map(|(connection, event)| {
        let hooks = if with_waits { Hooks::Waits } else { Hooks::None };
        (lent(connection, Wish { event: Some(event.clone()), hooks }), event)
    }))
}

/// A collector that only follows the targets, for trace mode or else memory mode.
pub fn follower(with_switches: bool) -> Option<Result<Sampler>> {
    let hooks = if with_switches { Hooks::Switches } else { Hooks::None };
    let opened = Connection::open(&Purpose::Follow { with_switches })?;
    Some(opened.map(|(connection, ())| lent(connection, Wish { event: None, hooks })))
}

fn lent(connection: Connection, wish: Wish) -> Sampler {
    let shared = Arc::new(Shared(Mutex::new(connection)));
    secrets::set_broker(&shared);
    Sampler::new(wish, Box::new(Lent { shared, tables: Vec::new() }))
}

struct Shared(Mutex<Connection>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Connection> {
        perftap_sys::threads::lock(&self.0)
    }
}

impl Broker for Shared {
    fn open(&self, secret: Secret) -> Option<OwnedFd> {
        let mut connection = self.lock();
        connection.ask::<()>(&ProbeRequest::Open(secret)).ok()?;
        connection.wire.take_file()
    }
}

struct Lent {
    shared: Arc<Shared>,
    /// They come in bursts, and can wait for the next poll.
    tables: Vec<Order>,
}

impl Lent {
    fn send(&mut self, last: Option<Order>) {
        let orders: Vec<Order> = self.tables.drain(..).chain(last).collect();
        if !orders.is_empty() {
            // A connection that has ended fails the next `take` too.
            self.shared.lock().ask::<()>(&ProbeRequest::Orders(orders)).ok();
        }
    }
}

impl Port for Lent {
    fn follow(&mut self, pid: u32) -> Result<()> {
        self.shared.lock().ask(&ProbeRequest::Follow(pid)).context("the perftap service refuses")
    }

    fn order(&mut self, mut order: Order) {
        if let Order::Switch(Some(paused)) = &mut order {
            paused.truncate(MOST_PAUSED);
        }
        match order {
            Order::Table { .. } if self.tables.len() + 1 < MOST_ORDERS => self.tables.push(order),
            _ => self.send(Some(order)),
        }
    }

    fn counts(&mut self, pid: u32) -> Option<Counts> {
        self.shared.lock().ask(&ProbeRequest::Counts(pid)).ok()?
    }

    fn take(&mut self, records: &mut Vec<u8>, thoroughly: bool) -> Result<Tally> {
        self.send(None);
        let mut connection = self.shared.lock();
        let tally = connection.ask(&ProbeRequest::Take { thoroughly });
        let taken = tally.and_then(|tally| connection.bytes(records).map(|()| tally));
        taken.inspect_err(|_| records.clear()).context("the perftap service ended the recording")
    }

    fn catches_starts(&self) -> bool {
        false
    }
}
