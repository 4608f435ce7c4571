//! Closes the ways to a host of models that would go around the meter.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use caged_meter::Standing;
use futures_util::future::join_all;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Stop;
use super::dial::{self, LOOKUP_PATIENCE_BEHIND_PROXY};
use super::refusal::WEB_PORTS;
use crate::event::Report;
use crate::policy::{HTTPS_PORT, unwrap_ipv4};
use crate::{Context, Denial, Host};

const LOOK_UP_AGAIN_AFTER: Duration = Duration::from_secs(60);

/// A name's earlier addresses go on serving it, so this many are kept.
const MAX_ADDRESSES: usize = 256;

/// The addresses that metered hosts and their routes have been seen at, and when they were asked.
#[derive(Default)]
pub struct Providers(Mutex<HashMap<Host, (Instant, Vec<IpAddr>)>>);

/// Judges TCP by the host that the guest asked for.
pub fn judge_name(
    context: &Context,
    host: &Host,
    port: u16,
    report: &Report,
) -> Result<(), Denial> {
    match context.interception.standing(host, Some(port)) {
        Some(Standing::Metered { port: metered, .. }) if metered != port => {
            Err(unmetered_route(format!("{host} is metered on port {metered} only")))
        }
        Some(Standing::Unmeterable) => let_unmetered(context, host, report),
        _ => Ok(()),
    }
}

/// Requires that a metered host is spoken to as the meter expects.
pub fn judge_dialect(context: &Context, host: &Host, port: u16, tls: bool) -> Result<(), Denial> {
    match context.interception.standing(host, Some(port)) {
        Some(Standing::Metered { plain, .. }) if plain == tls => {
            let scheme = if plain { "http" } else { "https" };
            Err(unmetered_route(format!("{host} is metered over {scheme}:// only")))
        }
        _ => Ok(()),
    }
}

/// Judges a name that a connection to another `host` has asked its server for.
pub fn judge_claim(
    context: &Context,
    host: &Host,
    claim: &Host,
    report: &Report,
) -> Result<(), Denial> {
    match context.interception.standing(claim, None) {
        Some(Standing::Metered { .. }) => Err(unmetered_route(format!(
            "a connection to {host} asked for {claim}, which is metered; connect to it by name"
        ))),
        Some(Standing::Unmeterable) => let_unmetered(context, claim, report),
        None => Ok(()),
    }
}

/// Ends an unmetered flow that was open when its guest got a limit.
pub fn judge_limit(context: &Context, report: &Report) -> Result<(), Denial> {
    let is_unmetered = report.note(|event| event.unmetered);
    if is_unmetered && context.interception.warden.has_limit() {
        return Err(unmeterable("this host"));
    }
    Ok(())
}

/// Connects to a host that is not metered, unless its address is a metered one's.
pub async fn connect(
    context: &Context,
    host: &Host,
    port: u16,
    small: bool,
) -> Result<TcpStream, Stop> {
    let is_routed = context.settings.route(host, port).is_some();
    if let (Host::Address(address), false) = (host, is_routed) {
        judge_targets(context, host, port, &[*address]).await?;
    }
    let server = dial::connect(context, host, port, small).await?;
    if !is_routed && ignores_names(context, port) {
        judge_alias(context, host, port, server.peer_addr()?).await?;
    }
    Ok(server)
}

/// Whether a metered server has this port, and might take a request for any name as its own.
/// On the web's own ports, ordinary sites share providers' addresses.
fn ignores_names(context: &Context, port: u16) -> bool {
    let is_served_there = |(name, _): &(Host, Host)| {
        let standing = context.interception.standing(name, Some(port));
        !matches!(standing, Some(Standing::Metered { port: own, .. }) if own != port)
    };
    !WEB_PORTS.contains(&port) && places(context, port).iter().any(is_served_there)
}

/// Refuses a name that has led to a metered host's address. `dialled` may be the upstream proxy.
pub async fn judge_alias(
    context: &Context,
    host: &Host,
    port: u16,
    dialled: SocketAddr,
) -> Result<(), Denial> {
    let settings = &context.settings;
    if settings.route(host, port).is_some() || settings.proxy_for(host, port, &[], &[]).is_none() {
        return judge_targets(context, host, dialled.port(), &[dialled.ip()]).await;
    }
    judge_targets(context, host, port, &resolve(context, host).await).await
}

/// Judges UDP by its name. Nothing in it can be metered.
pub fn judge_udp(context: &Context, host: &Host, port: u16, report: &Report) -> Result<(), Denial> {
    let rule = if port == HTTPS_PORT { "quic" } else { "unmetered_route" };
    match context.interception.standing(host, Some(port)) {
        Some(Standing::Metered { .. }) => {
            Err(Denial::new(rule, format!("{host} is metered over TCP only")))
        }
        Some(Standing::Unmeterable) => let_unmetered(context, host, report),
        None => judge_quic(context, port),
    }
}

/// The name inside QUIC is not read, so under a limit any of it could be a call.
pub fn judge_quic(context: &Context, port: u16) -> Result<(), Denial> {
    if port == HTTPS_PORT && context.interception.warden.has_limit() {
        return Err(Denial::new(
            "quic",
            "QUIC cannot be metered, and spending is limited; use TCP",
        ));
    }
    Ok(())
}

/// Judges UDP by the address that it would go to.
pub async fn judge_udp_target(
    context: &Context,
    host: &Host,
    target: SocketAddr,
) -> Result<(), Denial> {
    let is_quic = target.port() == HTTPS_PORT;
    if !is_quic && matches!(host, Host::Name(_)) {
        return Ok(());
    }
    let verdict = judge_targets(context, host, target.port(), &[target.ip()]).await;
    verdict.map_err(|denial| if is_quic { Denial { rule: "quic", ..denial } } else { denial })
}

async fn judge_targets(
    context: &Context,
    host: &Host,
    port: u16,
    targets: &[IpAddr],
) -> Result<(), Denial> {
    let places = places(context, port);
    // Flows that come together wait for one round of lookups.
    let mut known = context.providers.0.lock().await;
    let is_stale =
        |place: &&Host| known.get(place).is_none_or(|(at, _)| at.elapsed() > LOOK_UP_AGAIN_AFTER);
    let stale = places.iter().map(|(_, place)| place).filter(is_stale);
    let found = join_all(stale.map(async |place| (place, resolve(context, place).await))).await;
    for (place, mut addresses) in found {
        let earlier = known.remove(place).map(|(_, earlier)| earlier).unwrap_or_default();
        addresses.extend(Vec::from_iter(earlier.into_iter().filter(|it| !addresses.contains(it))));
        addresses.truncate(MAX_ADDRESSES);
        known.insert(place.clone(), (Instant::now(), addresses));
    }

    let is_target = |address: &IpAddr| targets.iter().any(|&it| unwrap_ipv4(it) == *address);
    let is_at = |place: &Host| known.get(place).is_some_and(|(_, all)| all.iter().any(is_target));
    places.iter().find(|(_, place)| is_at(place)).map_or(Ok(()), |(name, _)| {
        Err(unmetered_route(format!(
            "{host} leads to {name}, which is metered; connect to it by name"
        )))
    })
}

/// Each metered host that could be reached on `port`, with where: at its name, or its route's end.
fn places(context: &Context, port: u16) -> Vec<(Host, Host)> {
    let is_metered = |host: &Host, port| {
        matches!(context.interception.standing(host, Some(port)), Some(Standing::Metered { .. }))
    };
    let names = context.interception.model_hosts.metered_names().filter_map(Host::parse);
    let direct = names.filter(|name| is_metered(name, port)).map(|name| (name.clone(), name));
    let routes = context.settings.routes.iter();
    let routed =
        routes.filter(|route| route.to.1 == port && is_metered(&route.from.0, route.from.1));
    direct.chain(routed.map(|route| (route.from.0.clone(), route.to.0.clone()))).collect()
}

/// Without an upstream proxy this waits, so that a guest gains nothing by keeping the resolver busy.
async fn resolve(context: &Context, host: &Host) -> Vec<IpAddr> {
    let is_proxied = context.settings.proxy.is_some();
    let patience = if is_proxied { LOOKUP_PATIENCE_BEHIND_PROXY } else { Duration::MAX };
    let found = timeout(patience, context.resolver.addresses(host)).await;
    found
        .iter()
        .flatten()
        .flat_map(|addresses| addresses.iter().copied())
        .map(unwrap_ipv4)
        .collect()
}

fn let_unmetered(context: &Context, host: &Host, report: &Report) -> Result<(), Denial> {
    if context.interception.warden.has_limit() {
        return Err(unmeterable(&host.to_string()));
    }
    report.note(|event| event.unmetered = true);
    Ok(())
}

fn unmeterable(host: &str) -> Denial {
    let reason = format!("{host} serves models that cannot be metered, and spending is limited");
    Denial::new("unmeterable_host", reason)
}

fn unmetered_route(reason: String) -> Denial {
    Denial::new("unmetered_route", reason)
}
