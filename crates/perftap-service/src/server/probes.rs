//! Lends a client eBPF programs of its own. It gets their records, and never their maps.

use std::os::fd::AsFd;

use anyhow::{Result, ensure};
use perftap_collect::ebpf::{Hooks, Order, Port, Probes, Screen, Wish};
use perftap_collect::events::Pace;

use super::guest::{Guest, LONGEST_REQUEST};
use super::{events, secrets};
use crate::policy::Level;
use crate::protocol::{MOST_ORDERS, ProbeRequest};

pub(super) fn sample(guest: &mut Guest, name: &str, pace: Pace, with_waits: bool) -> Result<()> {
    let event = events::resolve(name, pace)?;
    let (level, hooks, purpose) = match with_waits {
        true => (Level::Full, Hooks::Waits, "concurrency mode".to_owned()),
        false => {
            (events::level_of(event.trigger), Hooks::None, format!("sampling on {}", event.name))
        }
    };
    let probes = load(guest, level, &purpose, &Wish { event: Some(event.clone()), hooks })?;
    guest.reply(Ok(event))?;
    serve(guest, probes, level)
}

pub(super) fn follow(guest: &mut Guest, with_switches: bool) -> Result<()> {
    let (hooks, purpose) =
        if with_switches { (Hooks::Switches, "trace mode") } else { (Hooks::None, "memory mode") };
    let probes = load(guest, Level::Full, purpose, &Wish { event: None, hooks })?;
    guest.reply(Ok(()))?;
    serve(guest, probes, Level::Full)
}

fn load(guest: &mut Guest, level: Level, purpose: &str, wish: &Wish) -> Result<Probes> {
    guest.require(level, purpose)?;
    guest.reserve_memory(Probes::pinned_memory(wish))?;
    let probes = Probes::to_lend(wish).map_err(|it| it.context("it cannot use eBPF"))?;
    guest.grant(level, purpose, LONGEST_REQUEST)?;
    Ok(probes)
}

fn serve(guest: &mut Guest, mut probes: Probes, level: Level) -> Result<()> {
    let (mut screen, mut batch, mut passed) = (Screen::default(), Vec::new(), Vec::new());
    let mut relay = perftap_dotnet::Relay::default();
    loop {
        match guest.next()? {
            ProbeRequest::Follow(pid) => {
                let followed =
                    guest.reach(pid, level, |it, _| probes.follow_as(pid, &it.credentials));
                match followed {
                    Ok(()) => screen.admit(pid),
                    Err(_) => probes.order(Order::Unfollow(pid)),
                }
                guest.reply(guest.record(pid, followed))?;
            }
            ProbeRequest::Orders(orders) => {
                ensure!(orders.len() <= MOST_ORDERS, "a request has too many orders");
                for order in orders {
                    guest.check()?;
                    match order {
                        // It would catch anybody's program.
                        Order::Await { .. } => continue,
                        Order::Unfollow(pid) => screen.dismiss(pid),
                        _ => {}
                    }
                    probes.order(order);
                }
                guest.reply(Ok(()))?;
            }
            ProbeRequest::Counts(pid) => guest.reply(Ok(probes.counts(pid)))?,
            ProbeRequest::Take { thoroughly } => {
                let tally = probes.take(&mut batch, thoroughly)?;
                let shows_kernel = guest.level_for(None) == Level::Full;
                let strangers = screen.pass(&batch, shows_kernel, &mut passed);
                strangers.into_iter().for_each(|pid| probes.order(Order::Unfollow(pid)));
                guest.reply(Ok(tally))?;
                guest.send_bytes(&passed)?;
                batch.clear();
                passed.clear();
            }
            ProbeRequest::Open(secret) => {
                match secrets::open(guest, level, &screen, &mut relay, secret) {
                    Ok(file) => guest.reply_with(Ok(()), Some(file.as_fd()))?,
                    Err(error) => guest.reply(Err::<(), _>(error))?,
                }
            }
        }
    }
}
